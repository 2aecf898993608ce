"""Tiny random encoders, with the three usual kinds of tokenizer."""

import string

import tokenizers
import torch
import transformers
from tokenizers import models, normalizers, pre_tokenizers, processors

SPECIALS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
WORDS = ["we", "flew", "to", "is", "far", "new", "york", "os", "ask"]
CHARACTERS = [*string.ascii_letters, *string.digits, *string.punctuation]
POSITIONS = 34


def numbered(pieces):
    return {piece: i for i, piece in enumerate([*SPECIALS, *pieces])}


def word_pieces():
    vocabulary = numbered([*WORDS, *CHARACTERS, *(f"##{c}" for c in CHARACTERS)])
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def byte_pairs():
    merges = [("Ġ", "O"), ("Ġ", "t"), ("Ġt", "o"), (".", ",")]
    vocabulary = numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


def unigrams():
    pieces = ["▁", "▁O", *CHARACTERS, *(f"▁{word}" for word in WORDS)]
    scores = [(piece, -99.0 if piece in SPECIALS else -1.0) for piece in numbered(pieces)]
    tokenizer = tokenizers.Tokenizer(models.Unigram(scores, unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


BERT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
BERT |= {"num_attention_heads": 2, "max_position_embeddings": POSITIONS, "pad_token_id": 1}
T5 = {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2}
GPT2 = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": POSITIONS}
KINDS = {
    "bert": (BERT, word_pieces, "[CLS] $A [SEP]"),
    "roberta": (BERT, byte_pairs, "[CLS] $A [SEP]"),
    "t5": (T5, unigrams, "$A [SEP]"),
    "gpt2": (GPT2, byte_pairs, "$A"),
}


def save_encoder(kind, folder, **changes):
    sizes, make_tokenizer, template = KINDS[kind]
    tokenizer = make_tokenizer()
    specials = [("[CLS]", 0), ("[SEP]", 2)]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    names = {"cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    names |= {} if kind == "gpt2" else {"pad_token": "[PAD]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(
        folder
    )
    torch.manual_seed(0)
    sizes = sizes | changes | {"vocab_size": tokenizer.get_vocab_size()}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
