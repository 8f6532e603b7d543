"""Fast forms of some layers for the CPU. `SWEEPER_FAST_KERNELS=off` switches them all off."""
