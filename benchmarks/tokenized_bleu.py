"""Compute BLEU on lowercased, Moses-tokenized text, as papers on Multi30k do. Requires `pip install sacremoses`.

python benchmarks/tokenized_bleu.py RUN/private/test-translations.txt MULTI30K/test2016.lc.norm.tok.de de
"""

import sys
from pathlib import Path

from sacrebleu import BLEU
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from nmt.text import read_lines

if __name__ == "__main__":
    hypothesis_path, reference_path, lang = sys.argv[1:]
    normalizer, tokenizer = MosesPunctNormalizer(lang), MosesTokenizer(lang)
    lowercased_lines = (line.lower() for line in read_lines(Path(hypothesis_path)))
    hypotheses = [tokenizer.tokenize(normalizer.normalize(line), return_str=True) for line in lowercased_lines]
    print(BLEU(tokenize="none", force=True).corpus_score(hypotheses, [list(read_lines(Path(reference_path)))]))
