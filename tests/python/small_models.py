"""Small language models whose call gives a loss."""

import torch
import transformers
from torch._higher_order_ops import while_loop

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


class Refiner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.small, self.large = (
            torch.nn.Linear(8, 8),
            torch.nn.Linear(8, 3),
            torch.nn.Linear(8, 3),
        )

    def forward(self, x, rounds):
        def body(i, h):
            return i + 1, self.step(h).tanh() + h

        _, h = while_loop(lambda i, h: i < rounds, body, (torch.zeros_like(rounds), x))
        return torch.cond(h.abs().mean() > 1, self.large, self.small, (h,))
