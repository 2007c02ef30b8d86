"""Playing one episode: the agent's loop, the environment's calls, their deadlines, and the outcome."""
