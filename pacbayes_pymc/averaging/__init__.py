"""Several classes on the same rows: before they are fitted, and with their posteriors."""
