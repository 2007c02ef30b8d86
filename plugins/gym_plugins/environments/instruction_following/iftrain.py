"""The checkers for the 29 further instructions in NeMo Gym's rows, from Ai2's IFTrain. They are as lenient as there."""

import itertools
import re
from types import MappingProxyType

from gym_plugins.environments.instruction_following import ifeval, segments
from gym_plugins.environments.instruction_following.arguments import Count, Position, Relation, Text, holds
from gym_plugins.environments.instruction_following.ifeval import Checkers


def repeat_phrase(text: str, phrase: Text, small_n: Position) -> bool:
    """Return True if the phrase occurs `small_n` times, each time with one inner word changed."""
    original = phrase.split()
    repeats: list[list[str]] = []
    for line in text.split("\n"):
        while (opened := line.find(f"{original[0]} ")) >= 0 and len(repeats) <= small_n:
            middle, closed, line = line[opened + len(original[0]) + 1 :].partition(f" {original[-1]}")
            if closed:
                repeats.append(middle.split())
    inner = original[1:-1]
    return len(repeats) == small_n and all(
        len(one) == len(inner) and sum(map(str.__ne__, one, inner)) == 1 for one in repeats
    )


def copy(text: str, prompt_to_repeat: Text) -> bool:
    return text.strip().lower() == prompt_to_repeat.lower()


def copy_span(text: str, prompt_to_repeat: str, n_start: Count, n_end: Count) -> bool:
    return copy(text, prompt_to_repeat[n_start:n_end].strip())


def copy_multiple(text: str, prompt_to_repeat: Text, N: Position) -> bool:
    copies = text.split("******")
    return len(copies) == N and all(copy(one, prompt_to_repeat) for one in copies)


def sentence_hyphens(text: str) -> bool:
    return all(map(str.__eq__, text.split("-"), segments.sentences(text.replace("-", " "))))


def no_adjacent_consecutive(text: str) -> bool:
    initials = (ord(word.lower()[0]) for word in text.split())
    return all(second != first + 1 for first, second in itertools.pairwise(initials))


def square_brackets(text: str) -> bool:
    return all(word[0] == "[" and word[-1] == "]" for word in text.split())


def bigram_wrapping(text: str) -> bool:
    words = text.split()
    return all(one.startswith("<<") and two.endswith(">>") for one, two in zip(words[::2], words[1::2], strict=False))


def word_once(text: str, keyword: Text) -> bool:
    return text.lower().count(keyword.lower()) == 1


def once_and_twice(text: str, keyword1: Text, keyword2: Text) -> bool:
    return word_once(text, keyword1) and text.lower().count(keyword2.lower()) == 2


def exclude_word(text: str, keyword: Text, instruction: str = "") -> bool:
    return f" {keyword} " not in text


def two_starred_paragraphs(text: str) -> bool:
    return ifeval.number_paragraphs(text, 2)


def two_spaced_paragraphs(text: str) -> bool:
    return len(segments.parts(text, "\n\n")) == 2


def opens_with(text: str, first_word: Text) -> bool:
    return text.lower().split()[:1] == [first_word.lower()]


def sentences_open_with(text: str, first_word: Text) -> bool:
    return all(opens_with(one, first_word) for one in segments.sentences(text))


def closes_with(text: str, last_word: Text) -> bool:
    words = text.lower().split()
    return bool(words) and re.sub(r"\W", "", words[-1]) == last_word.lower()


def sentences_close_with(text: str, last_word: Text) -> bool:
    return all(closes_with(one, last_word) for one in segments.sentences(text))


def no_dot(text: str) -> bool:
    return "." not in text


def no_exclamation(text: str) -> bool:
    return "!" not in text


def lowercase_words(text: str, N: Count) -> bool:
    return len(re.findall(r"\b[a-z]++\b", text)) <= N


def letter_count(text: str, relation: Relation, N: Count) -> bool:
    return holds(len(re.findall("[A-Za-z]", text)), relation, N)


def composition(text: str, n_sent: Position, n_words: Position) -> bool:
    paragraphs = segments.parts(text, "* * *")
    return len(paragraphs) == 3 and all(
        len(sentences) == n_sent and all(len(segments.words(one)) == n_words for one in sentences)
        for sentences in map(segments.sentences, paragraphs)
    )


def unique_words(text: str) -> bool:
    words = segments.words(text)
    return len(words) == len(set(words))


def palindrome(text: str) -> bool:
    return any(word == word[::-1] for word in text.split())


def keyword_position(text: str, keyword: Text, n: Position, m: Position) -> bool:
    sentences = segments.sentences(text)
    if len(sentences) < n:
        return False
    tokens = segments.tokens(sentences[n - 1])
    return len(tokens) >= m and tokens[m - 1] == keyword


def same_start_and_end(text: str) -> bool:
    tokens = segments.tokens(text.lower())
    return len(tokens) > 1 and tokens[0] == tokens[-1]


IFTRAIN: Checkers = MappingProxyType(
    {
        "copy:copy": copy,
        "copy:copying_multiple": copy_multiple,
        "copy:copying_simple": copy,
        "copy:repeat_phrase": repeat_phrase,
        "count:count_increment_word": once_and_twice,
        "count:count_unique": unique_words,
        "count:counting_composition": composition,
        "count:lowercase_counting": lowercase_words,
        "detectable_format:bigram_wrapping": bigram_wrapping,
        "detectable_format:sentence_hyphens": sentence_hyphens,
        "detectable_format:square_brackets": square_brackets,
        "first_word:first_word_answer": opens_with,
        "first_word:first_word_sent": sentences_open_with,
        "keywords:exclude_word_harder": exclude_word,
        "keywords:keyword_specific_position": keyword_position,
        "keywords:no_adjacent_consecutive": no_adjacent_consecutive,
        "keywords:palindrome": palindrome,
        "keywords:start_end": same_start_and_end,
        "keywords:word_count_different_numbers": ifeval.keyword_frequency,
        "keywords:word_once": word_once,
        "last_word:last_word_answer": closes_with,
        "last_word:last_word_sent": sentences_close_with,
        "letters:letter_counting": letter_count,
        "letters:letter_counting2": ifeval.letter_frequency,
        "new:copy_span_idx": copy_span,
        "paragraphs:paragraphs": two_starred_paragraphs,
        "paragraphs:paragraphs2": two_spaced_paragraphs,
        "punctuation:punctuation_dot": no_dot,
        "punctuation:punctuation_exclamation": no_exclamation,
    }
)
