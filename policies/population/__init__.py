"""Assignment of agents to trainable, frozen and scripted players."""
