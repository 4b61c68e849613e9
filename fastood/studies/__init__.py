"""Many runs at once: sweeps, Slurm, the papers' studies and OpenOOD's protocol."""
