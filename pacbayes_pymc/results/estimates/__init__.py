"""What a fit says of a quantity, and how much the rows speak for each class."""
