"""The solvers for subsets: enumeration, and Markov chains."""
