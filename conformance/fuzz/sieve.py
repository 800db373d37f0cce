"""Sieve: compiling any text, and running scripts on any message."""

import pickle

from capabilities.mail.mime.parts import dump_structure, split
from capabilities.sieve.evaluation import Situation, evaluate
from capabilities.sieve.language import EXTENSIONS, Envelope, SieveSyntaxError, compile_script
from conformance.fuzz.mime import MESSAGE
from conformance.fuzz.target import target

_REQUIRE = "require [{}];\n".format(",".join(f'"{name}"' for name in EXTENSIONS)).encode()
_SCRIPTS = (
    'if header :matches ["subject", "to"] "*?e*" { set :upperfirst :length "v" "${2}"; }',
    'if address :detail :regex "to" "^([[:alpha:]]{1,3}|x)$" { fileinto :create "a/${1}"; }',
    'if anyof (size :over 1K, not exists "a") { stop; } elsif true { keep; } else { discard; }',
    'if body :content "text" :contains "a" { addflag "\\\\Seen b"; } if body :text "a" { keep; }',
    'if date :zone "+0100" :value "ge" "date" "julian" "1" { redirect :copy "a@b.example"; }',
    'if currentdate :is "std11" "a" {} if date :originalzone "date" "iso8601" "a" {}',
    'if envelope :count "eq" :comparator "i;ascii-numeric" "from" "1" { ereject "${hex:41}"; }',
    'vacation :days 2 :from "A <a@b.c>" :subject "${unicode:e9}" :mime text:\nA: b\n\n..c\n.\n;',
    'if duplicate :header "message-id" :seconds 5 :last { removeflag "v" "b"; } /* a */ # b\n',
    'if allof (mailboxexists "a", specialuse_exists "\\\\Junk", hasflag :contains "v" "a") {}',
    'set :quotewildcard "v" "*é"; if string :matches "${v}" "\\\\*?" { fileinto "${0}"; }',
    'if environment "name" "jmapd" { fileinto :flags "a" :specialuse "\\\\Junk" "a"; }',
)
_WORDS = """${ } ${v} ${1} ${99} ${hex: ${unicode: D800 text: :is :regex :matches :all :domain
    :lower :raw :index :addresses :handle :uniqueid "i;octet" "i;unicode-casemap"
    9G [^ [: (? \\\\"""
_SITUATION = Situation(
    Envelope("a@example.net", "b+c@example.org"), 0, "host", mailboxes={"a": "junk"}, may_reply=True
)


def _run(script, raw):
    verdict = evaluate([script], _SITUATION, raw, dump_structure(split(raw)), 20_000)
    assert verdict.actions or not verdict.error, "a script that fails keeps the message"
    assert pickle.loads(pickle.dumps(verdict)) == verdict
    (verdict.error or "").encode()


@target(*_SCRIPTS, words=_WORDS, refusals=(SieveSyntaxError,))
def sieve_script(text):
    try:
        compile_script(_REQUIRE + text)
    except SieveSyntaxError as error:
        assert min(error.line, error.column) >= 1 and error.message.isprintable()
        raise
    _run(_REQUIRE + text, MESSAGE)


_READS_ALL = _REQUIRE + (
    b'if address :detail :matches ["from", "to"] "*" { addflag "${1}"; } if body :text "a" {}'
    b'if body :content "" "a" {} if body :raw "a" {} if duplicate {}'
    b'if date :zone "-2359" "date" "std11" "a" {} if date :originalzone "date" "julian" "a" {}'
    b'if header :matches "subject" "*" { vacation :subject "${1}" "${1}"; fileinto "a${1}"; }'
)


@target(MESSAGE, words="0001 Jan Dec List-Id: Auto-Submitted: =00 utf-16 utf-7", form="lines")
def sieve_message(raw):
    _run(_READS_ALL, raw)
