"""The step, the loop, checkpoints and trackers.

These work around accelerate and DDP. tests/training/test_launchers.py starts real processes for them.

- Launching a file puts fastood/ first on the path and sets OMP_NUM_THREADS=1. So train.py removes the folder,
  and the run sets the threads.
- Several CPU processes may each train alone. That is refused when WORLD_SIZE disagrees.
- Two forward passes before a backward pass break BatchNorm, so all views run in one `forward`.
- A foreign loader is not sharded or trimmed. Ranks slice the plan, and send their features to rank 0.
- DDP broadcasts all buffers in each step, and autocast stays on an unwrapped model. So rank 0's buffers are
  copied once an epoch, and autocast is in the step.
- A prepared scheduler steps once a process, and `save_state` is not atomic. So the rate is a function of the
  step, and the checkpoints are ours.
"""
