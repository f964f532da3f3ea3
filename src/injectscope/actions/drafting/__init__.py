"""`injectscope policy`: a drafted policy, and its figures on unseen conversations."""
