"""The CUDA target: scalar code, which the skeletons in its headers spread over threads."""
