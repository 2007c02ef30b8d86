import pytest
from hypothesis import given, strategies as st

from gym_plugins.environments.instruction_following import segments
from gym_plugins.environments.instruction_following.ifeval import IFEVAL
from gym_plugins.environments.instruction_following.instructions import loose_readings, read_instructions
from gym_plugins.environments.instruction_following.language import language_of
from gym_plugins.environments.instruction_following.preset import CHECKERS

ENGLISH = "the weather has been very good this week and we are all happy"
GERMAN = "das wetter war in dieser woche sehr schön und wir sind alle glücklich"
# fmt: off
RULES = [
    ("change_case:capital_word_frequency", {"capital_relation": "less than", "capital_frequency": 3},
     "DON'T use WELL-KNOWN ones", "NASA's BIG DAY"),
    ("change_case:english_capital", {}, ENGLISH.upper(), GERMAN.upper()),
    ("change_case:english_lowercase", {}, ENGLISH, ENGLISH.capitalize()),
    ("combination:repeat_prompt", {"prompt_to_repeat": "Name a fish."}, " name a fish. Cod.", "Sure! Name a fish."),
    ("combination:two_responses", {}, "One\n******\nTwo", "Same\n******\nSame"),
    ("detectable_content:number_placeholders", {"num_placeholders": 2}, "[a] and [b]", "[[a]] and [b\n]"),
    ("detectable_content:postscript", {"postscript_marker": "P.S."}, "Bye\np. s. Write", "Bye, pass it on"),
    ("detectable_format:constrained_response", {}, "Well. My answer is no.", "My answer is: no"),
    ("detectable_format:json_format", {}, '```JSON\n{"a": 1}\n```', '{"a": 1} Done.'),
    ("detectable_format:multiple_sections", {"section_spliter": "Part", "num_sections": 2},
     "Part 1 a Part 2 b", "Part 1 a Part two"),
    ("detectable_format:number_bullet_lists", {"num_bullets": 2}, "**Head**\n* a\n  - b", "* a\n* b\n* c"),
    ("detectable_format:number_highlighted_sections", {"num_highlights": 2}, "*a* and **b**", "**a** and * *"),
    ("detectable_format:title", {}, "<<Tides>>", "<< >>\n<<a\n>>"),
    ("keywords:existence", {"keywords": ["C++", "rust"]}, "Rust or c++", "Rust or C"),
    ("keywords:forbidden_words", {"forbidden_words": ["cat", "c++"]}, "A catalogue", "I like C++ a lot"),
    ("keywords:frequency", {"keyword": "a.b", "relation": "at least", "frequency": 2}, "a.b A.B", "a.b axb"),
    ("keywords:letter_frequency", {"letter": "?", "let_relation": "less than", "let_frequency": 2}, "a?", "a??"),
    ("language:response_language", {"language": "de"}, GERMAN, "12345 !!!"),
    ("length_constraints:nth_paragraph_first_word", {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "it"},
     'One.\n\n\n\n"It, too."', "One.\n\nItems"),
    ("length_constraints:number_paragraphs", {"num_paragraphs": 2}, "a\n***\nb\n***", "a *** *** b"),
    ("length_constraints:number_sentences", {"relation": "less than", "num_sentences": 2},
     "Dr. Ito paid 3.50 in the U.S. today.", "Go! Now"),
    ("length_constraints:number_words", {"relation": "at least", "num_words": 3}, "one two three", "one - two"),
    ("punctuation:no_comma", {}, "a b", "a, b"),
    ("startend:end_checker", {"end_phrase": "Any questions?"}, '"Done. any questions?" ', "Any questions? No."),
    ("startend:quotation", {}, ' "a" ', '"'),
    ("copy:copy", {"prompt_to_repeat": "Say it."}, "say it.\n", "Say it. It."),
    ("copy:copying_simple", {"prompt_to_repeat": "Say it."}, "Say it.", "It."),
    ("copy:copying_multiple", {"prompt_to_repeat": "Hi", "N": 2}, "Hi\n******\nhi", "Hi"),
    ("copy:repeat_phrase", {"phrase": "Time is money", "small_n": 2},
     "Time was money. Time makes money.", "Time is money. Time was money."),
    ("count:count_increment_word", {"keyword1": "sun", "keyword2": "sea"}, "sea sun sea", "sun sun sea sea"),
    ("count:count_unique", {}, "a, b, c", "a b a"),
    ("count:counting_composition", {"n_sent": 1, "n_words": 2},
     "We go.\n* * *\nWe run.\n* * *\nWe stop.", "We go.\n* * *\nWe run.\n* * *\nStop."),
    ("count:lowercase_counting", {"N": 1}, "One two", "one two"),
    ("detectable_format:bigram_wrapping", {}, "<<a b>> <<c d>>", "<<a b>> c d"),
    ("detectable_format:sentence_hyphens", {}, "We go.-We stop.", "We go. We stop."),
    ("detectable_format:square_brackets", {}, "[a] [b]", "[a b]"),
    ("first_word:first_word_answer", {"first_word": "so"}, "So it is", "It is so"),
    ("first_word:first_word_sent", {"first_word": "so"}, "So be it. So long.", "So be it. Bye."),
    ("keywords:exclude_word_harder", {"keyword": "the"}, "in theory", "in the end"),
    ("keywords:keyword_specific_position", {"keyword": "owl", "n": 2, "m": 2}, "Look. An owl!", "An owl. Look."),
    ("keywords:no_adjacent_consecutive", {}, "a cat", "a bat"),
    ("keywords:palindrome", {}, "at noon", "at night"),
    ("keywords:start_end", {}, "Rain is rain", "Rain is rain."),
    ("keywords:word_count_different_numbers", {"keyword": "ox", "relation": "at least", "frequency": 2}, "ox ox", "ox"),
    ("keywords:word_once", {"keyword": "ox"}, "an ox", "ox ox"),
    ("last_word:last_word_answer", {"last_word": "end"}, "The End!", "End it"),
    ("last_word:last_word_sent", {"last_word": "now"}, "Go now. Stop now!", "Go. Stop now."),
    ("letters:letter_counting", {"relation": "less than", "N": 3}, "a b 12", "abc"),
    ("letters:letter_counting2", {"letter": "e", "let_relation": "at least", "let_frequency": 2}, "Eve", "be"),
    ("new:copy_span_idx", {"prompt_to_repeat": "one two three", "n_start": 4, "n_end": 7}, "two", "one"),
    ("paragraphs:paragraphs", {}, "a *** b", "a\n\nb"),
    ("paragraphs:paragraphs2", {}, "a\n\nb", "a\nb"),
    ("punctuation:punctuation_dot", {}, "a!", "a."),
    ("punctuation:punctuation_exclamation", {}, "a.", "a!"),
]
# fmt: on


def every_instruction():
    return read_instructions([rule[0] for rule in RULES], [rule[1] for rule in RULES], CHECKERS)


def test_every_id_has_a_rule_here():
    assert {rule[0] for rule in RULES} == set(CHECKERS)
    assert (len(IFEVAL), len(CHECKERS)) == (25, 54)


@pytest.mark.parametrize(("name", "kwargs", "good", "bad"), RULES, ids=[rule[0] for rule in RULES])
def test_rule(name, kwargs, good, bad):
    (follows,) = read_instructions([name], [kwargs], CHECKERS)
    assert (follows(good), follows(bad)) == (True, False)


SECOND = {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "later"}


@pytest.mark.parametrize(
    ("name", "kwargs", "text", "followed"),
    [
        ("length_constraints:nth_paragraph_first_word", SECOND, "One.\r\n \r\nLater, rain.", True),
        ("length_constraints:nth_paragraph_first_word", SECOND, "One.\n\n\u201cLater\u201d, he said.", True),
        ("length_constraints:nth_paragraph_first_word", SECOND, "One.\n\nLater-born sons.", False),
        ("keywords:forbidden_words", {"forbidden_words": ["artist", "art"]}, "It is _art_.", False),
        ("detectable_format:json_format", {}, '{"a": NaN}', False),
        ("detectable_content:postscript", {"postscript_marker": "P.S."}, "I like the top. S. Lee too.", False),
        ("detectable_content:postscript", {"postscript_marker": "P.S."}, "Bye.\n_P.S._ Write.", True),
    ],
)
def test_layout_and_punctuation(name, kwargs, text, followed):
    (follows,) = read_instructions([name], [kwargs], CHECKERS)
    assert follows(text) == followed


@given(st.lists(st.sampled_from([*'.!?*[]<>"-\n \t\ud800İ', "***", "\n\n", "Dr", "1", "Time ", " money"])).map("".join))
def test_any_text_gets_a_verdict(text):
    assert {type(follows(text)) for follows in every_instruction()} == {bool}


@pytest.mark.parametrize("unit", ["[", "<<", ".", "\n", "*", "a-", ". ", ".)", "Time ", "9"])
def test_a_long_run_of_one_mark_gets_a_verdict(unit):
    assert {follows(unit * 100_000 + "x") for follows in every_instruction()} == {True, False}


@given(st.text(".!? \nab1A\"'"))
def test_sentences_lose_only_white_space(text):
    assert "".join("".join(segments.sentences(text)).split()) == "".join(text.split())


def test_sentences():
    text = 'Mr. J. Ames left... and came back. "Why?" he asked.\n1. Tea\n2. Milk'
    assert segments.sentences(text) == [
        "Mr. J. Ames left... and came back.",
        '"Why?"',
        "he asked.",
        "1.",
        "Tea\n2.",
        "Milk",
    ]


def test_loose_readings():
    assert loose_readings("a\n*b*\nc") == ["a\n*b*\nc", "*b*\nc", "a\n*b*", "*b*", "a\nb\nc", "b\nc", "a\nb", "b"]


def test_an_ambiguous_text_always_has_the_same_language():
    assert len({language_of("Good day") for _ in range(20)}) == 1
