"""No token in a command line or an error reaches a record, and settings stay readable."""

import base64
import hashlib
import shlex
from pathlib import Path

import pytest

from envlock.launch import TAIL_SIZE, whole_lines
from envlock.model.secrets import Secrets
from tests.support.records import ending, record, recorded, script

HEX = hashlib.sha1(b"made up").hexdigest()
RANDOM = base64.b64encode(hashlib.sha256(b"made up").digest()).decode()[:40]
LETTERS = "abcdefghijklmnopqrstuvwxyzabcdefgh"
WORD = "opensesame"
SHORT = "x7q2"

COMMANDS = [
    f"--token {WORD}",
    f"--hf_token={WORD}",
    f"--wandb-api-key {WORD}",
    f"--apiKey '{WORD} {WORD}'",
    f"+logger.comet.api_key={WORD}",
    f"env AWS_SECRET_ACCESS_KEY={WORD} python",
    f"""--config '{{"db": {{"password": "{WORD}"}}}}'""",
    f"sh -c 'train --auth-token {WORD} && echo done'",
    f"-H 'Authorization: Basic {WORD}'",
    f"--db postgresql://me:{WORD}@db.example/runs",
    f"--data 'https://store.example/a.tar?X-Amz-Signature={WORD}'",
    f"--key {HEX}",
    f"login {HEX}",
    f"-t hf_{LETTERS}",
    f"-k {RANDOM}",
    f"--wandb-key {WORD}",
    f"curl -u me:{WORD} https://store.example/a.tar",
    f"--db postgresql://me:a@b/{WORD}@db.example/runs",
    f"--odbc 'Server=db;Uid=me;Pwd={WORD};'",
    f"--key {WORD}",
    f"--key={SHORT}",
    f"-k {SHORT}",
    f"sshpass -p {WORD} ssh store",
    f"mysql -p{SHORT} runs",
    f"--pw {SHORT}",
    f"--tracker-key {SHORT}{SHORT}",
    f"sh -c 'train --key {SHORT} && echo done'",
    f"sh -c 'sshpass -p {SHORT} scp a b && train'",
]
ERRORS = [
    f"401 Client Error: Invalid credentials hf_{LETTERS}",
    f"headers={{'Authorization': 'Bearer {WORD}'}}",
    f"Namespace(lr=0.1, hub_token='{WORD}')",
    f"Command '['login', '--password', '{WORD}']' returned non-zero exit status 1.",
    f'    login(token="{WORD}")',
    f'{{\\"client_secret\\": \\"{WORD}\\"}}',
    f"api_key: {WORD}",
    f"wandb: ERROR the key {HEX} is not valid",
    f"cannot reach redis://:{WORD}@cache:6379/0",
    f"Incorrect API key provided: sk-proj-{LETTERS}.",
    f"The key AKIA{LETTERS[:16].upper()} does not exist",
    f"expired: eyJ{LETTERS}.{LETTERS}.{LETTERS}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{LETTERS}\n-----END RSA PRIVATE KEY-----",
    f"KeyError: '{RANDOM}'",
    f"Namespace(openai_key='{WORD}')",
    f"Command '['curl', '--user', 'me:{WORD}']' returned non-zero exit status 22.",
    f"cannot reach mongodb://me:{WORD}/x@db.example",
]
HARMLESS = [
    "--max-tokens 512 --max_new_tokens=64 --tokenizer gpt2 --eos-token '</s>' --pad_token=eos",
    "docker run -u 1000:1000 -e PWD=/srv/app https://registry.example:8443/a@v1 http://[::1]:80/a@b",
    "--sort-key accuracy --metric-key top1_acc -pretrained -p 0.5 -k 10 -p 8080:80 -p 3.11 -p1e-4",
    "conda run -p envs/lab python -P train.py --key ~/.ssh/id -p a.yaml",
    "--use-auth-token --lr 3e-4 --token true",
    f"--revision {HEX} --commit={HEX}",
    f"--model meta-llama/Meta-Llama-3.1-8B-Instruct --resume /data/snapshots/{HEX}/model.pt",
    "--model Qwen/Qwen2-5-VL-7B-Instruct-AWQ TinyLlama/TinyLlama-1B-Chat-v1 runs/B32_Lr3e-4_Wd0_S1",
    "'undefined symbol: _ZN3c104cuda9SetDeviceEi' 'Unexpected token in line 3'",
    "CUDNN_STATUS_NOT_INITIALIZED cuDevicePrimaryCtxRetain_v2 --data https://example.org/a.tar",
]


def leaks(text):
    secrets = (HEX, RANDOM, LETTERS[:16], WORD, SHORT)
    return [each for each in secrets if each.lower() in text.lower()]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_secret_in_a_command(line):
    argv = shlex.split(line)
    assert not leaks(" ".join(Secrets().mask_command(argv)))


@pytest.mark.parametrize("line", ERRORS)
def test_a_secret_in_an_error(line):
    assert not leaks(Secrets().mask(line))


@pytest.mark.parametrize("line", HARMLESS)
def test_what_is_no_secret_stays(line):
    argv = shlex.split(line)
    assert list(Secrets(argv).mask_command(argv)) == argv


def test_half_a_line_is_dropped_from_a_full_tail():
    assert whole_lines(b"sesame was refused\n".ljust(TAIL_SIZE, b"x")).startswith(b"x")


def test_no_secret_reaches_the_record():
    command = script("""
import os, sys
print("refused:", sys.argv[2], os.environ["MY_SERVICE_TOKEN"], sys.stdin.read(), file=sys.stderr)
open(f"data/{sys.argv[2]}/train.npz")
""")
    env = {"MY_SERVICE_TOKEN": "swordfish"}
    ran = recorded(*command, "--password", "xyzzyplugh", env=env, stdin="\n".join(ERRORS))
    text = Path("run.json").read_text()
    assert "xyzzyplugh swordfish" in ran.stderr and len(leaks(ran.stderr)) == 4
    assert not leaks(text) and "xyzzy" not in text and "swordfish" not in text
    assert record()["findings"][0]["summary"] == "data/<secret>/train.npz is not there"
    assert ending()["errors"][0].startswith("refused: <secret> <secret> 401 Client Error")
