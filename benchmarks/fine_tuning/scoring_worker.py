"""Print the BLEU of each model, in its default mode, as JSON. Arguments: CORPUS MODEL [MODEL ...]."""

import json
import sys
from pathlib import Path

from nmt import Translator
from nmt.evaluation import Scorer


def main(corpus: str, *model_names: str) -> None:
    sources, references = (Path(f"{corpus}.{lang}").read_text("utf-8").splitlines() for lang in ("en", "de"))
    scorer, scores = Scorer([references], "de"), []
    for name in model_names:
        translator = Translator.load(name, "cpu", source_lang="en", target_lang="de")
        scores.append(scorer.compute_bleu([translation.text for translation in translator.translate(sources)]))
    print(json.dumps({"bleu": scores}))


if __name__ == "__main__":
    main(*sys.argv[1:])
