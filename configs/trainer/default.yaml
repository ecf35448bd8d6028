# Passed to Lightning's Trainer. Add any other of its arguments with +trainer.name=value.
devices: 1  # processes on this machine, each with a GPU if CUDA is used; torchrun overrules it
num_nodes: 1
precision: auto  # bf16-mixed where the hardware has bfloat16, else 32-true
log_every_n_steps: 20
enable_progress_bar: true
