"""What all layers share: the protocols of a class, posteriors, certificates and seeds."""
