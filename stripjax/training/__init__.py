"""Loss, optimiser, step, loop and checkpoints."""
