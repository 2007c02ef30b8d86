from gym_core import Environment, group_reward, reward, shared, tool
from gym_search_index import load_index


class SearchQA(Environment):
    answer = None

    @shared
    def index(self):
        return load_index("corpus/")

    @tool
    def search(self, query: str) -> list[str]:
        """Search the corpus."""
        self.add_reward(-0.01)
        return self.index.search(query)

    @tool
    def submit(self, answer: str) -> str:
        """Hand in the final answer."""
        self.answer = answer
        self.end_episode()
        return "Submitted."

    def verify(self, task, response) -> float:
        return float(self.answer == task.answer)

    @reward(weight=0.1)
    def cited(self, task, response) -> float:
        return float(any(self.answer and self.answer in item.get("output", "") for item in response.output))

    @group_reward(weight=0.5)
    def ranked(self, task, rollouts) -> list[float]:
        fewest = min((one.steps for one in rollouts if one.verify_reward), default=0)
        return [one.verify_reward * fewest / one.steps for one in rollouts]
