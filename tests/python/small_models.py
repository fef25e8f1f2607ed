"""Small language models whose call gives a loss."""

import torch
import transformers

VOCABULARY = 100
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
}


def masked_bert(dropout=0.0):
    """Its embeddings are tied to its last layer."""
    config = transformers.BertConfig(
        **SIZES, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
    )
    return transformers.BertForMaskedLM(config).train()


def causal_llama():
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaForCausalLM(config).train()


def batch(length=19):
    return torch.randint(VOCABULARY, (2, length))


def loss_of(model, ids):
    return model(ids, labels=ids).loss


def loss_and_gradients(model, loss):
    """The gradients as one vector, as some are zero but for rounding."""
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return loss, torch.cat([gradient.flatten().cpu() for gradient in gradients])
