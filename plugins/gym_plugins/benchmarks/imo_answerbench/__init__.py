"""IMO-AnswerBench, and the environment that grades it."""
