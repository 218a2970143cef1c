"""The learner that keeps a cloud of particles."""
