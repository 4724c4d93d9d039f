"""Print the mean-pooled vectors of a JSON list of texts. It runs in vLLM's environment.

usage: embed.py MODEL_FOLDER <TEXTS_JSON
"""

import json
import sys

import torch
from transformers import AutoModel, AutoTokenizer

torch.set_num_threads(1)
tokenizer, model = (kind.from_pretrained(sys.argv[1]) for kind in (AutoTokenizer, AutoModel))
states = (model(**tokenizer(text, return_tensors="pt"))[0][0] for text in json.load(sys.stdin))
print(json.dumps([torch.nn.functional.normalize(x.mean(0), dim=0).tolist() for x in states]))
