"""Seeded, made-up mail: threads of text, and one message in eight with an attachment."""

import base64
import random
import re
import textwrap
from email.utils import formatdate
from itertools import accumulate

NEEDLE = "zanzibarite"
NEEDLES = 25


def sent_at(number):
    return 1_700_000_000 + 60 * number


def field(message, name):
    """The value of a field of one of these messages, if it has that."""
    found = re.search(
        rb"^%b: (.*)\r" % name.encode(), message[: message.find(b"\r\n\r\n") + 2], re.M
    )
    return found and found[1].decode()


def message_id(message):
    return field(message, "Message-ID").strip("<>")


def largest_message():
    """Just under 100 MiB."""
    body = base64.encodebytes(random.Random(1).randbytes(76_500_000))
    head = b"Content-Type: application/zip\nContent-Transfer-Encoding: base64\n\n"
    return (head + body).replace(b"\n", b"\r\n")


def short_corpus(count, seed=1):
    """About 800 bytes each."""
    return make_corpus(count, attachments=False, seed=seed, paragraphs_each=(1, 1))


def make_corpus(count, *, attachments=True, seed=1, paragraphs_each=(2, 14)):
    rng = random.Random(seed)
    syllables = [c + v for c in "bdfghklmnprstvw" for v in "aeiou"]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(20_000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length):
        return " ".join(rng.choices(words, cum_weights=zipf, k=length))

    paragraphs = ["\r\n".join(textwrap.wrap(text(rng.randint(20, 120)))) for _ in range(4000)]
    with_needle = set(rng.sample(range(count), NEEDLES))
    threads = []
    for number in range(count):
        own_id = f"<{seed}.{number}@example.net>"
        if threads and rng.random() < 0.5:
            subject, earlier = rng.choice(threads[-50:])
            relation = f"In-Reply-To: {earlier[-1]}\r\nReferences: {' '.join(earlier[-8:])}\r\n"
            earlier.append(own_id)
            subject = f"Re: {subject}"
        else:
            subject, relation = text(6), ""
            threads.append((subject, [own_id]))
        body = "\r\n\r\n".join(rng.choices(paragraphs, k=rng.randint(*paragraphs_each))) + "\r\n"
        body += f"{NEEDLE}\r\n" if number in with_needle else ""
        content = f"Content-Type: text/plain; charset=utf-8\r\n\r\n{body}"
        if attachments and number % 8 == 7:
            data = base64.encodebytes(rng.randbytes(rng.randint(10_000, 175_000)))
            content = (
                f"Content-Type: multipart/mixed; boundary=part\r\n\r\n--part\r\n{content}--part\r\n"
                "Content-Type: application/pdf; name=report.pdf\r\n"
                "Content-Transfer-Encoding: base64\r\n\r\n"
                + data.decode().replace("\n", "\r\n")
                + "--part--\r\n"
            )
        sender = rng.choice(words[:300])
        yield (
            f"From: {sender.title()} <{sender}@example.net>\r\nTo: alice@example.test\r\n"
            f"Subject: {subject}\r\nDate: {formatdate(sent_at(number))}\r\n"
            f"Message-ID: {own_id}\r\n{relation}MIME-Version: 1.0\r\n{content}"
        ).encode()
