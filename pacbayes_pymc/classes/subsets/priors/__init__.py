"""The priors over subsets and coefficients, and the certificate's reference."""
