"""Training samples: view pairs of a store, their augmentation, and the sampler of a stage."""
