"""`injectscope record`: saving each conversation that passes through the proxy."""
