"""The faulty rows of a file, for a check that goes on after the first."""

MOST_SHOWN = 20


class Faults:
    """Counts all, and keeps the first few."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[str] = []

    def add(self, message: str) -> None:
        self.count += 1
        if self.count <= MOST_SHOWN:
            self.first.append(message)

    def lines(self) -> list[str]:
        return self.first + [f"and {self.count - MOST_SHOWN:,} more"] * (self.count > MOST_SHOWN)

    @staticmethod
    def sentence(file: object, place: str, error: Exception) -> str:
        return f"{file}, {place}: {error}{'' if str(error).endswith(('.', '?')) else '.'}"
