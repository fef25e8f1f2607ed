"""Chat with a model from the Hugging Face hub, with its weights in 8 or 4 bits."""

import argparse
import sys

import torch
import transformers

import braze


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantize", default="int8-weights")
    parser.add_argument("--tokens", type=int, default=200, help="the most in one answer")
    flags = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    braze.release_weights(model)
    fast = braze.compile(model, quantize=flags.quantize)
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

    print("Type a message. The first answers wait for the compiler. Ctrl-D ends.", file=sys.stderr)
    messages = []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        tokens = fast.generate(**prompt, max_new_tokens=flags.tokens, streamer=streamer)  # type: ignore[attr-defined]
        answer = tokens[0, prompt["input_ids"].shape[1] :]
        text = tokenizer.decode(answer, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": text})


if __name__ == "__main__":
    main()
