"""Embed the texts of a table, and write them with their labels as a folder of Parquet shards.

The model is all-MiniLM-L6-v2 of Sentence Transformers (Apache 2.0), in its ONNX form. It is
downloaded from the Hugging Face Hub at its first use, which takes 90 MB.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 16  # texts


class Encoder:
    """An embedding is the mean of a transformer's token vectors, scaled to length 1."""

    def __init__(self, model: str, tokens: int) -> None:
        tokenizer = Tokenizer.from_file(file_of(model, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(tokens), Padding()
        self._tokenizer = tokenizer.compile()
        self._session = onnxruntime.InferenceSession(file_of(model, "onnx/model.onnx"))

    def embed(self, texts: list[str]) -> np.ndarray:
        """Texts of similar lengths share a batch, so that little of it is padding."""
        order = np.argsort([len(text) for text in texts])
        batches = np.split(order, range(BATCH, len(order), BATCH))
        vectors = np.vstack([self._embed_batch([texts[k] for k in batch]) for batch in batches])
        return vectors[np.argsort(order)]

    def _embed_batch(self, texts: list[str]) -> np.ndarray:
        encodings = self._tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        taken = {wanted.name: inputs[wanted.name] for wanted in self._session.get_inputs()}
        sums = (self._session.run(None, taken)[0] * mask[:, :, None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)


def file_of(model: str, name: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, name))
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, name)


def write_shard(path: Path, labels: list[str], vectors: np.ndarray) -> None:
    """Half precision halves the files, and is finer than anything that a probe can use."""
    values = pa.array(vectors.astype(np.float16).ravel())
    embeddings = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])
    parquet.write_table(pa.table({"embedding": embeddings, "label": labels}), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with a header, perhaps compressed")
    parser.add_argument("folder", type=Path, help="a new or empty folder for the shards")
    parser.add_argument("--text", default="text", help="the column of the texts")
    parser.add_argument("--label", default="label", help="the column of the labels")
    parser.add_argument("--model", default=MODEL, help="a model on the Hub, or a folder like one")
    parser.add_argument("--tokens", type=int, default=128, help="the most tokens of a text")
    parser.add_argument("--rows", type=int, help="embed only so many first rows")
    parser.add_argument("--shard-rows", type=int, default=1000)
    options = parser.parse_args()
    if options.folder.exists() and any(options.folder.iterdir()):
        parser.error(f"{options.folder} is not empty. Name another folder, or remove it.")
    try:
        chunks = pd.read_csv(
            options.table,
            usecols=[options.text, options.label],
            dtype=str,
            keep_default_na=False,
            nrows=options.rows,
            chunksize=options.shard_rows,
        )
    except (OSError, ValueError) as error:
        parser.error(f"Cannot read {options.table}: {error}")

    encoder = Encoder(options.model, options.tokens)
    options.folder.mkdir(parents=True, exist_ok=True)
    for number, chunk in enumerate(chunks):
        path = options.folder / f"part-{number:05d}.parquet"
        write_shard(path, list(chunk[options.label]), encoder.embed(list(chunk[options.text])))
        print(f"{path}: {len(chunk):,} rows", flush=True)


if __name__ == "__main__":
    main()
