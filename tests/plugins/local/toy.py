"""A real Llama with random weights and a dozen tokens, one of which is a whole tool call.

So its samples are short, call tools, and spell "ab" in ways that its tokenizer would not.
"""

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from gym_core import Environment, tool

CALL = '<tool_call>{"arguments":{},  "name":"peek"}</tool_call>'
TEMPLATE = """{{ tools | map(attribute='function.name') | join if tools }}
{%- for message in messages %}<start>{{ message.role }} {{ message.content }}
  {{- message.tool_calls | tojson if message.tool_calls }}<end>{{ '\\n' }}
{%- endfor %}<start>assistant """
FORGETFUL = TEMPLATE.replace("{{ message.content }}", "{{ message.content if loop.last else 'b' }}")


def save(folder, template=TEMPLATE):
    vocabulary = {text: number for number, text in enumerate(["?", "a", "b", "ab", "aa", " ", "\n"])}
    pieces = Tokenizer(models.BPE(vocabulary, [("a", "b"), ("a", "a")], unk_token="?", fuse_unk=True))
    pieces.decoder = decoders.Fuse()
    pieces.add_special_tokens(["<start>", "<end>"])
    pieces.add_tokens([CALL])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="<end>", chat_template=template)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, initializer_range=0.1, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


class Peeking(Environment):
    """Asks a second time. The reward is the share of "a" in the last answer."""

    asked = False

    @tool
    def peek(self) -> str:
        """Look."""
        return "abba"

    def reply(self, response):
        asked, self.asked = self.asked, True
        return None if asked else "baa"

    def verify(self, task, response):
        return response.text.count("a") / max(len(response.text), 1)
