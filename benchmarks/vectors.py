"""Make the two large sets of real vectors that the speed benchmark searches.

    pip install huggingface_hub onnxruntime safetensors "tokenizers<1"
    python benchmarks/vectors.py words OUT/words.npy
    python benchmarks/vectors.py tokens OUT/tokens.npy --text gcide.dict.dz --rows 1000000

`words` is the word table of paraphrase-multilingual-MiniLM-L12-v2. `tokens` is the output of all-MiniLM-L6-v2
for each token of a gzipped text, such as the GNU Collaborative International Dictionary of English.
Both models are by sentence-transformers. Rows have unit length, and no two tokens' rows are the same.
"""

import argparse
import gzip

import numpy as np
from huggingface_hub import hf_hub_download

PASSAGE_TOKENS, BATCH = 62, 32


def words(text, n_rows):
    from safetensors import safe_open

    path = hf_hub_download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "model.safetensors")
    with safe_open(path, "np") as file:
        return file.get_tensor("embeddings.word_embeddings.weight")


def tokens(text, n_rows):
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    model = InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    with gzip.open(text, "rt", errors="ignore") as file:
        ids = np.array(tokenizer.encode(" ".join(file.read(6 * n_rows).split())).ids)
    first, last, body = ids[0], ids[-1], ids[1:-1]
    passages = np.unique(body[: len(body) - len(body) % PASSAGE_TOKENS].reshape(-1, PASSAGE_TOKENS), axis=0)
    passages = np.random.default_rng(0).permutation(passages)[: -(-n_rows // PASSAGE_TOKENS)]
    passages = np.pad(passages, ((0, 0), (1, 1)), constant_values=((0, 0), (first, last)))

    def embedded(batch):
        inputs = {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": 0 * batch}
        return model.run(None, inputs)[0][:, 1:-1].reshape(-1, 384)

    starts = range(0, len(passages), BATCH)
    return np.concatenate([embedded(passages[start : start + BATCH]) for start in starts])[:n_rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["words", "tokens"])
    parser.add_argument("out")
    parser.add_argument("--text")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    rows = {"words": words, "tokens": tokens}[arguments.kind](arguments.text, arguments.rows)
    np.save(arguments.out, rows / np.linalg.norm(rows, axis=1, keepdims=True))
