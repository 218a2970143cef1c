"""The engines for subsets: enumeration, and Markov chains."""
