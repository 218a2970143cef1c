"""Samplers for classes without a closed form: an adaptive run or NUTS, then frozen runs."""
