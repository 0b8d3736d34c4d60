"""Connection to Ray, node checks and placement."""
