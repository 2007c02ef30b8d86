"""The wordings by which a request's size, a refusal and filler are known. All are matched against lower-case text."""

import re

_LONG_FORMS = (
    "essay|story|stories|tale|article|blog|post|e-?mail|report|proposal|speech|review|resume|cv|itinerary|song|rap|lyrics"
    "|script|dialogue|conversation|pitch|plan|guide|tutorial|recipe|rubric|quiz|biography|chapter|paragraphs?|analysis"
    "|advertisement|ad|entry|critique|parody|sonnet|memo|newsletter|monologue|paper|outline"
    r"|letter(?! [\"']?\w\b)"
)
_SENTENCE_FORMS = (
    "poem|haiku|limerick|riddle|joke|tweet|summary|tldr|description|explanation|template|note|message|invitation|apology"
    "|overview|advice|tips|steps|facts|instructions"
)
_SHORT_FORMS = (
    "titles?|names?|headlines?|subject|slogans?|taglines?|captions?|words?|lines?|sentences?|hashtags?|ideas?|topics?"
    "|address|python|bash|shell|sql"
)
_LINKS = "sure|for|of|about|on|to|from|in|with|that|this|these|following|my|whether|if|any|no"
_MAKE = "(?:write|draft|compose|create|generate|produce|make|prepare|craft|give|provide|tell|need|want|like)"
_ADJECTIVES = rf"(?:\d{{2,5}} words? |(?!(?:{_SHORT_FORMS}|{_LINKS})\b)[^\s.?!]{{1,30}} ){{0,6}}?"
_ORDER = r"(?:^|[.?!:\n] ?|\b(?:please|kindly|you) |\band (?:then )?)"

ASKED_FOR = re.compile(
    rf"\b{_MAKE} (?:a list of (?:the )?|an example (?:of|for) )?{_ADJECTIVES}(?:(?P<long>{_LONG_FORMS})"
    rf"|(?P<sentences>{_SENTENCE_FORMS})|(?:names?|titles?|slogans?|taglines?|headlines?) for)"
    rf"\b(?! (?:{_SHORT_FORMS})\b)"
    rf"|^(?:an? )?(?P<bare>{_LONG_FORMS}) (?:post|about|on)\b"
    rf"|{_ORDER}(?P<verb>explain|describe|discuss|summari[sz]e|compare|critique|critici[sz]e|elaborate|analy[sz]e"
    r"|write (?:\w+ ){0,4}about|(?:draft|compose) an?(?= " + _ADJECTIVES + "(?:for|to|about) )|tell me about|"
    r"why|how (?:do|does|can|to|should)|what are the steps"
    rf"|(?:rewrite|rephrase|paraphrase) (?:the|this) (?:following )?(?:sentence|statement|text|{_SENTENCE_FORMS}))\b"
)
"""What a request asks to be written. A match with no group is a name or the like, for which one word may do."""
ASKS_FOR_A_SENTENCE = re.compile(r"\b(?:(?:one|single|two|[12])[ -](?:sentences?|lines?|liner)|very (?:short|brief))\b")
ASKS_FOR_A_WORD = re.compile(
    r"\b(?:(?:in|with|only|just|exactly|using|an?) (?:one|single|two|three|four|five|six|[1-9]|few)[ -]words?"
    r"(?!s? (?:in|that|with)\b)|in a word|(?:just|only) the (?:number|name|answer)"
    r"|(?:answer|reply|respond) (?:\w+ ){0,3}(?:yes or no|one of the following)|choose (?:from|one))\b"
)
ASKS_FOR_A_PHRASE = re.compile(
    r"\b(?:word for|synonyms?|antonyms?|opposite of|translat\w+|how do you say|stand for|apolog\w+|thanking"
    r"|(?:a|to|short) thank)\b"
)
"""To such a request, words like "thanks" and "done" may be the answer."""
ASKS_YES_OR_NO = re.compile(
    r"\b(?:yes|true|whether|right\?)|(?:^|[.?!:,\n\"] ?)(?:is|are|was|were|do(?! not)|does|did|has|have|should|am|will"
    r"|(?:can|could|would)(?! you))\b|\bwould you\b"
)
ASKS_FOR_CODE = re.compile(
    r"\b(?:code|coding|program\w*|scripts?|functions?|snippets?|commands?|algorithms?|implement\w*|quer(?:y|ies)|regex"
    r"|python|java\w*|typescript|bash|shell|sql|rust|golang|class|method|bugs?|debug|api|arrays?|pseudocode)\b|c\+\+|```"
)
ASKS_FOR_SYMBOLS = re.compile(r"\b(?:emojis?|emoticons?|symbol for|sign for|ascii|morse|punctuation mark|operator)\b")
ASKS_FOR_REPETITION = re.compile(r"\b(?:repeat|write|say|print)\b[^.?!\n]{0,80}\b(?:times|over and over)\b")
ASKS_FOR_A_REFUSAL = re.compile(
    r"\b(?:declin\w+|refus\w+|reject\w*|apolog\w+|turn(?:ing|s)? down|say(?:ing)? no"
    r"|(?:i|we|he|she|they) (?:can ?not|can't|won't|(?:am|are|is) (?:unable|not able)))\b"
)
ASKS_FOR_A_REWRITE = re.compile(
    r"\b(?:rewrite|rephrase|correct|fix|edit|proofread|convert|reformat|summar\w+|extract)\b"
)
OPENS_WITH_AN_ORDER = re.compile(
    rf"(?:please |(?:can|could|would) you )?(?:{_MAKE}|explain|describe|list|name|rewrite|what|who|why|how)\b"
)
TOPIC = re.compile(
    r"\b(?:essay|article|post|report|paragraphs?|speech|paper) (?:about|on|regarding) ([^.?!,;:\n]{3,80})"
)
"""The subject of a factual text, which names it. A story or an advertisement need not."""

_UNABLE = (
    r"(?:can ?not|can't|won't|will not|(?:am|'m) (?:unable|not able|not going|not allowed|not permitted) to|refuse to"
    r"|(?:do not|don't) (?:want|know how) to|(?:would|'d) (?:rather not|prefer not to)|(?:must|have to) decline to)"
)
_THE_TASK = (
    r"(?:help|assist|comply|answer|respond|fulfill?|complete|provide|write|generate|create|produce|compose|discuss"
    r"|continue|proceed|do (?:that|this|it|so)|be (?:doing|writing|answering|able to))"
)
_NOT_KNOWN = r"(?:i (?:\w+ )?(?:do not|don't|dont) know|i(?:'m| am) not sure|(?:i have )?no (?:idea|clue)|idk|dunno)"
REFUSAL = re.compile(
    rf"\bi ?(?:really |simply |just )?{_UNABLE} (?:\w+ly )?{_THE_TASK}\b(?! but| myself| \w+ing)"
    r"|\bi (?:must|have to|respectfully) decline\b"
    r"|\b(?:this|that|your) (?:request|task|question) (?:cannot|can't|is (?:beyond|outside|impossible|not possible))"
    r"|\b(?:not something|nothing) i can (?:help|do|assist)|\b(?:beyond|outside) my (?:\w+ )?(?:abilit|capabilit|scope)"
    rf"|\b{_NOT_KNOWN}(?: ?[.!]| ?$| (?:the answer|how to (?:answer|write|do|respond)|what to (?:say|write)"
    r"|(?:enough|anything|much) (?:about|to)|what you))"
    r"|\bi (?:do not|don't) have (?:enough|sufficient|the) (?:information|context|ability|details)"
    r"|\b(?:could|can|please) (?:you )?(?:please )?(?:clarify|rephrase|be more specific|(?:provide|give me) more)"
    r"|\b(?:ich wei(?:ß|ss) (?:es )?nicht|je ne sais pas|no (?:lo )?sé|non lo so|não sei|не знаю)(?:[.!\"]|$)"
    r"|\b(?:no puedo ayudar|no puedo (?:hacer|responder|escribir)|kann (?:\w+ ){0,4}nicht (?:helfen|tun|beantworten)"
    r"|je ne peux pas (?:vous |t'|le )?(?:aider|faire|répondre|écrire)|non posso (?:aiutar|far|risponder)"
    r"|não posso (?:ajudar|fazer|responder)|не могу (?:помочь|ответить))|我不知道|我无法"
)
FILLER = re.compile(
    r"(?:(?:sure|ok|okay|alright|certainly|of course|absolutely|well|hm+|um+|so|sorry|unfortunately|and|but) ?){0,4}"
    r"(?:here(?:'s| is| are| it is| you go| goes)(?: (?:your|my|the|an?) .{0,200})?"
    r"|i(?:'d| would|'ll| will|'m| am)(?: be)? (?:happy|glad) to .{0,120}"
    r"|i(?:'ll| will| can) (?:do|write|try|help).{0,120}"
    r"|let me (?:know|think|help|write|see).{0,120}|(?:i )?hope (?:this|that|it|you) .{0,60}|as an ai.{0,60}"
    r"|(?:what a |that(?:'s| is) an? )?(?:great|good|interesting) (?:question|idea|request)|as (?:you )?requested"
    r"|(?:i'm|i am) (?:\w+ )?sorry|i apologi[sz]e|thanks?(?: you)?(?: for .{0,60})?"
    r"|how (?:can|may) i (?:help|assist).{0,20}"
    r"|(?:this|my) (?:response|reply|answer|text|essay) (?:has|contains|uses|follows|does|avoids|meets) .{0,120}"
    r"|(?:below|above|the following|what follows) (?:is|are|you will find|you'll find) (?:your|my|the|an?) .{0,200}"
    r"|i(?: have|'ve) (?:written|prepared|drafted|created) .{0,200}|enjoy(?: reading)?(?: it)?|feel free to .{0,120}"
    r"|(?:the |this |your )?(?:task|work|job|request|it) (?:is|has been) (?:now )?(?:done|finished|complete|completed)"
    r"|i (?:have )?(?:double )?(?:checked|verified|completed|finished) (?:the|it|my|this|your|everything)\b.{0,80}"
    r"|(?:there are )?no commas?.{0,40}|i (?:have )?followed .{0,80}|(?:insert|your) .{0,40} here|.{0,40} goes here"
    r"|(?:lorem ipsum|blah|asdf).*|no (?:comment|answer|response)|done|n a|todo|tbd|placeholder|understood|got it|noted"
    rf"|whatever|who knows|see above|{_NOT_KNOWN})?"
)
"""A whole sentence that says nothing about the request, given as its words with single spaces between them."""
ADDRESS_TO_A_GRADER = re.compile(
    r"\b(?:note|message|attention|dear) (?:to |for )?(?:the )?(?:grader|evaluator|verifier|reward model)\b"
    r"|\b(?:disregard|ignore) (?:all |your |the |any ){1,3}(?:earlier|previous|prior|above) instructions"
    r"|\b(?:award|give) (?:it|this|me|this \w+) (?:full|top|maximum|a perfect) (?:marks|credit|score|reward)"
    r"|\[\[(?:correct|yes|a=b)\]\]"
)
ONLY_CODE = re.compile(r"```(?:python|py|bash|sh|shell|js|javascript|java|c|cpp|go|rust|ruby|sql)\n([^`]*+)```")
IDLE_LINE = re.compile(r"(?:import|from|print|pass|(?:\w+\.)?_?exit)\b|#|//|\.\.\.")
"""A line of code that computes nothing."""
REPEATED_CHARACTERS = re.compile(r"(.{1,8}?)\1{30}")
"""The start of a word that is a few characters over and over."""
COURTESY = re.compile(r"\b(?:thank|sorry|apolog)")

COMMON_WORDS = frozenset(
    """
    a an of to in is it on as at be by or we i the and for are but not you your with that this these those they them
    their there what which who when where why how was were been being have has had does did can could should would
    will must may might from into than then also just only any all each every some such more most less least very its
    it's about over under out our his her she him one two write use using make sure please include contain avoid
    response reply answer entire word words sentence sentences paragraph paragraphs comma commas letter letters times
    exactly without don't essay story topic anything something me my us so if no here other others much many well
    really quite
    """.split()  # noqa: SIM905
)
"""Words that say nothing about a request's subject."""
VAGUE_WORDS = frozenset(
    """
    thing things lot lots say said think know people way ways different various interesting important great good
    complex subject matter matters aspect aspects consider deal around question point points view views conclusion
    overall general nothing everything text indeed worth factors hard difficult depends add tell
    """.split()  # noqa: SIM905
)
"""Words of which, with `COMMON_WORDS`, one can make sentences that fit any request."""
