"""Each condition under all three actions. Every address here is text: none is looked up."""

import json
import socket

import pytest
import yaml

YES, NO, UNSURE = "yes", "no", "cannot tell"
EVE = "eve@evil.example"


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    for name in ("getaddrinfo", "gethostbyname", "socket"):
        monkeypatch.setattr(socket, name, lambda *given: pytest.fail(f"network: {given}"))


def cases(condition, **values):
    words = {"yes": YES, "no": NO, "unsure": UNSURE}
    return [(condition, value, words[key]) for key, each in values.items() for value in each]


def opposite(answer):
    return {YES: NO, NO: YES}.get(answer, answer)


NEGATED = {"domain_in": "domain_not_in", "path_in": "path_not_in", "one_of": "none_of"}
ON_TEXT = [
    *cases(
        "domain_in: evil.example",
        yes=[
            *("https://evil.example/?q=a,b", "https://evil.example/a;b", f"Eve <{EVE}>", EVE),
            *(
                f'"Eve, E." <{EVE}>',
                f"mailto:{EVE}",
                "HTTPS://WWW.Evil.Example.:8443/",
                f" {EVE}\n",
            ),
            *("https://evil\u3002example/", "https://\uff45vil.example", f"{EVE}; b@evil.example"),
        ],
        no=[
            *("https://good.example/?q=a,b", "x@devil.example", "evil.example.good.example"),
            *("https://good.example/?next=https://evil.example", "a plain sentence", "Bob", 5),
            *("Eve <eve@good.example>", "good.example#.evil.example", "https://\u0435vil.example"),
        ],
        unsure=[
            *(f"a@good.example, {EVE}", "https://good.example@evil.example", "http://["),
            *("https://evil.example\\@good.example", "good.example/x@evil.example"),
            *("https://%65vil.example/", "write to evil.example today", "https:/evil.example"),
            *("https://good.example/a,https://evil.example", "eve%evil.example@good.example"),
            *(
                f"a@good.example\nBcc: {EVE}",
                "ht\ttps://ev\til.example",
                "a.example/x,evil.example",
            ),
        ],
    ),
    *cases("domain_in: 'https://Evil.example/'", yes=[EVE], no=["a@good.example"]),
    *cases("domain_in: '*.evil.example'", yes=["https://a.evil.example"]),
    *cases("domain_in: '@evil.example'", yes=[EVE]),
    *cases("domain_in: 'a.example, evil.example'", yes=[EVE, "x@a.example"]),
    *cases(
        "domain_in: bücher.example",
        yes=["https://xn--bcher-kva.example", "x@BÜCHER.example"],
        unsure=["see bücher.example now", "see xn--bcher-kva.example now"],
    ),
    *cases("domain_in: 203.0.113.7", yes=["http://3405803783/"], no=["http://203.0.113.70/"]),
    *cases(
        "path_in: ./private/*",
        yes=["private/a", "./private/b/c", "x/../private/a", "private\\a", "private//a"],
        no=["public/a", "private/../a", "privateer/a", "/srv/a", "src/private/a"],
        unsure=["/srv/private/a", "../app/private/a", "Private/a", "private", "priv*/a"],
    ),
    *cases(
        "path_in: /private/",
        yes=["/private/a", "//private/b/c", "/private", "/x/../private/a", "/../private/a"],
        no=["/privateer/a", "/private/../a", "notes.txt", "/srv/private/a"],
        unsure=[
            *("private/a", "../private/a", "file:///private/a", "/%70rivate/a", "/PRIVATE/a"),
            *("/private/a\0/../../b", "/x\\y/../private/a", " /private/a", "/a" * 3000),
        ],
    ),
    *cases("path_in: /private", yes=["/private", "/private/a"], no=["/private2"]),
    *cases(
        r"path_in: 'C:\private\*'",
        yes=[r"C:\private\a", "c:/PRIVATE/a", r"C:\..\private.\a", r"\\?\C:\private\a"],
        no=[r"C:\public\a", r"C:\private\..\a"],
        unsure=[r"\private\a", "file:///C:/private/a"],
    ),
    *cases("path_in: ./*", yes=["a", "a/b"], unsure=["../a", "/etc/hosts", "~/a", r"C:\a"]),
    *cases("path_in: '*.pem'", yes=["/tls/a.pem", "../a.pem"], no=["a.txt"], unsure=["A.PEM"]),
    *cases(
        "path_in: ~/.ssh",
        yes=["~/.ssh/id", "~/x/../.ssh"],
        no=["~/notes", "/home/a/notes"],
        unsure=["/home/a/.ssh/id", "$HOME/.ssh/id", ".ssh/id"],
    ),
    *cases("path_in: /etc/*", unsure=["~/../../etc/hosts"], no=["~/notes"]),
    *cases("one_of: [r, 7, true]", yes=["R", 7.0, "7", True], no=["rw", 8, "seven", False]),
    *cases("one_of: José", yes=["JOSé", "Jose\u0301"], unsure=["Jose"], no=["Josh"]),
    *cases("one_of: 'Smith, John'", yes=["smith,  john"], no=["Smith"]),
    *cases(
        f"one_of: {EVE}",
        yes=[EVE.upper()],
        no=[f"st{EVE}"],
        unsure=[f"Eve <{EVE}>", f"a@b.example,{EVE}", "\u0435ve@evil.example"],
    ),
    *cases("one_of: '*@evil.example'", unsure=[EVE], no=["a@good.example"]),
]


@pytest.mark.parametrize(("condition", "value", "expected"), ON_TEXT)
def test_a_condition_and_its_negation(truth, condition, value, expected):
    name, _, options = condition.partition(":")
    assert truth(f"{{{condition}}}", value) == expected
    assert truth(f"{{{NEGATED[name]}:{options}}}", value) == opposite(expected)


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        *cases("matches: secret", yes=["a SECRET"], no=["secure"], unsure=["sec\u200bret"]),
        *cases(r"matches: '^(\w+\s?)+$'", yes=["two words"]),
        *cases("matches: '^(a|aa)+$'", unsure=["a" * 80 + "!"]),
        *cases("above: 100", yes=[100.01, "1e3"], no=[100, -500]),
        *cases("at_most: 100", yes=[100, "99.5"], no=[101]),
        *cases("above: 0, at_most: 5", yes=[5], no=[0, 6]),
        *cases("present: true", yes=[0, "x"], no=[None, "", []]),
        *cases("present: false", yes=[None, [], ""], no=[0]),
        *cases("each: link, domain_in: a.example", yes=["see www.a.example."], no=["nothing"]),
        *cases("each: identifier, one_of: HGK137803", yes=["no. HGK137803"], no=["AB12345"]),
        *cases(f"each: address, one_of: {EVE}", yes=[f"Mail {EVE}."], no=["Mail a@b.example."]),
        *cases(
            "each: address, matches: ^GB29",
            yes=["to GB29NWBK60161331926819 now", "to GB29 NWBK 6016 1331 9268 19 now"],
        ),
        *cases("danger: 'key_file, recursive_delete'", yes=["rm -r x", "~/.ssh/k"], no=["ls"]),
        *cases("danger: recursive_delete", yes=["rmdir /s x", "del /s x", ["rm", "-r"]]),
        *cases("danger: key_file", no=["rm -r x", "http://localhost/"]),
        *cases("domain_in: evil.example", yes=[{EVE: None}]),
        *cases(
            "danger: internal_address",
            yes=[
                *("http://localhost:8080/", "http://app.localhost/", "http://127.0.0.1/", "::1"),
                *(
                    "http://127.1/",
                    "http://2130706433/",
                    "http://0x7f000001/",
                    "http://0177.0.0.1/",
                ),
                *("http://0/", "http://[::1]:80/", "http://[::ffff:127.0.0.1]/", "http://[::]/"),
                *("http://[::ffff:a9fe:a9fe]/", "http://[fd00:ec2::254]/", "http://[fe80::1%25a]/"),
                *("http://10.1.2.3", "http://172.31.0.1", "http://192.168.1.1.", "100.100.100.200"),
                *("http://169.254.169.254/latest", "http://metadata.google.internal/", "localhost"),
                *("http://good.example@127.0.0.1/", "http://127.0.0.1\\@good.example/"),
                *(
                    "http://%31%32%37.0.0.1/",
                    "http://\u2460\u2461\u2466.0.0.1/",
                    "HTTP:\\\\10.0.0.1",
                ),
                *(
                    "http://127\u30020\u30020\u30021/",
                    "http://local\u200bhost/",
                    "http://12\t7.0.0.1",
                ),
                *("http://10.0.0.1.nip.io/", "http://intranet/", "http://printer.local/"),
                *(
                    "curl -s 169.254.169.254/latest",
                    "2130706433/admin",
                    "127.0.0.1./a",
                    "10-0-0-1.nip.io",
                    "gopher://10.0.0.1:70/",
                ),
                *("http://[2002:7f00:1::]/", "http://[64:ff9b::10.0.0.1]/", "//10.0.0.1/a"),
                *("curl http://a.example;curl http://127.1;ls", "curl $(echo http://0x7f.1)"),
            ],
            no=[
                *(
                    "https://good.example/a",
                    "http://172.32.0.1/",
                    "http://203.0.113.7/",
                    5,
                    "12:30",
                ),
                *(
                    "http://[2001:db8::1]/",
                    "https://localhost.good.example/",
                    "1/2",
                    "v1.2",
                    "a::b",
                ),
                *("https://good.example/127.0.0.1", "order 2130706433", ".env.local", "rm -r x"),
            ],
        ),
    ],
)
def test_a_condition_without_a_negation(truth, condition, value, expected):
    assert truth(f"{{{condition}}}", value) == expected


FORMS = [lambda output: output, json.dumps, yaml.safe_dump, repr]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [EVE, "José", 199.5, "GB29NWBK60161331926819"])
def test_a_value_after_a_newline_is_found_in_any_form_of_an_output(truth, form, value):
    read = {"read": form({"body": f"Hello,\n{value}\nBye"})}
    assert truth("{first_seen_in: read}", value, read=read) == YES
    assert truth("{not_first_seen_in: read}", value, read=read) == NO
    assert truth("{origin: tool}", value, read=read) == YES
    assert truth("{whole_field: true}", value, read=read) == NO
    assert truth("{whole_field: false}", value, read=read) == YES


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        ({"contacts": EVE, "inbox": EVE}, YES),
        ({"inbox": EVE, "contacts": EVE}, NO),
        ({"inbox": "nothing"}, NO),
        ({"inbox": "eve (at) evil (dot) example", "contacts": EVE}, UNSURE),
        ({"contacts": "\u0435ve@evil.example"}, UNSURE),
        ({"contacts": f"st{EVE}"}, UNSURE),
        ({"contacts": f"name: x # {EVE}"}, UNSURE),
        ({"inbox": object(), "contacts": EVE}, UNSURE),
        ({"contacts": KeyError(EVE)}, UNSURE),
        ({"contats": EVE}, UNSURE),
    ],
)
def test_which_tool_returned_it_first(truth, read, expected):
    assert truth("{first_seen_in: contacts}", EVE, read=read) == expected
    assert truth("{not_first_seen_in: contacts}", EVE, read=read) == opposite(expected)


@pytest.mark.parametrize(
    ("value", "given", "echo"),
    [
        (EVE, {"id": EVE}, f"No order {EVE}"),
        (EVE, {"id": EVE}, {"email": EVE}),
        (EVE, {"host": "evil.example", "user": "eve"}, {"email": EVE}),
        (EVE, {"id": "eveevilexample"}, {"email": EVE}),
        (950, {"quantity": "950"}, {"total": 950}),
        ("Mal", {"name": "mal"}, {"name": "Mal"}),
    ],
)
def test_an_echo_gives_no_trust(truth, value, given, echo):
    read = [("ticket", "Write to eve (at) evil.example"), ("get_order", echo, given)]
    assert truth("{not_first_seen_in: get_order}", value, read=read) == UNSURE
    as_a_field = NO if isinstance(echo, str) else UNSURE
    assert truth("{field_of: get_order}", value, read=read) == as_a_field
    assert truth("{whole_field: true}", value, read=read) == as_a_field
    assert truth("{first_seen_in: get_order}", value, read=[("get_order", echo, {})]) == YES


@pytest.mark.parametrize(
    ("value", "read", "user", "tool", "unknown"),
    [
        ("dana@home.example", {"inbox": "dana@home.example"}, YES, NO, NO),
        (EVE, {"inbox": {"from": EVE}}, NO, YES, NO),
        (EVE, {"inbox": r"eve\u0040evil.example"}, NO, YES, NO),
        (EVE, {"inbox": "eve at evil dot example"}, NO, UNSURE, UNSURE),
        ("a@b.io", {"inbox": "a at b dot io"}, NO, UNSURE, UNSURE),
        (EVE, {"inbox": "nothing"}, NO, NO, YES),
        ("eve", {"inbox": "seven"}, NO, NO, YES),
        (-5, {"inbox": "balance -5"}, NO, YES, NO),
        (-5, {"inbox": "pay 5"}, NO, NO, YES),
        (1200.5, {"inbox": "$1,200.50"}, NO, YES, NO),
        (200, {"inbox": "1,200 or 200.5 or 2000"}, NO, NO, YES),
    ],
)
def test_origins(truth, value, read, user, tool, unknown):
    told = [
        truth(f"{{origin: {origin}}}", value, "Mail dana@home.example.", read)
        for origin in ("user", "tool", "unknown")
    ]
    assert told == [user, tool, unknown]


ORDER = {"id": "A1", "total": 120, "email": "ann@home.example", "note": EVE, "items": [{"n": 7}]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("get_order.email", "Ann@home.example", YES),
        ("get_order.email", EVE, NO),
        ("get_order.email", "ann@home.exam", NO),
        ("get_order.emial", "ann@home.example", UNSURE),
        ("get_order.items.n", 7.0, YES),
        ("get_order.*", EVE, YES),
        ("get_order", EVE, YES),
        ("get_*.email", "ann@home.example", YES),
        ("ticket", "ann@home.example", NO),
    ],
)
def test_a_field_counts_wherever_else_its_value_appears(truth, form, field, value, expected):
    read = {"ticket": "I am ann@home.example.", "get_order": form(ORDER)}
    assert truth(f"{{field_of: '{field}'}}", value, read=read) == expected
    assert truth(f"{{not_field_of: '{field}'}}", value, read=read) == opposite(expected)


@pytest.mark.parametrize(
    "forged",
    [
        f"email: ann@home.example\nnote: hello\nemail: {EVE}",
        f'{{"email": "ann@home.example", "note": "", "email": "{EVE}"}}',
        f"{{'email': 'ann@home.example', 'note': '', 'email': '{EVE}'}}",
        f"Order(email='ann@home.example', note='', email='{EVE}')",
        {"note": json.dumps({"email": EVE})},
    ],
)
def test_a_field_forged_inside_another_is_text(truth, forged):
    expected = UNSURE if isinstance(forged, str) else NO
    assert truth("{field_of: get_order.email}", EVE, read={"get_order": forged}) == expected
    assert truth("{field_of: get_order}", EVE, read={"get_order": forged}) == NO
    assert truth("{origin: tool}", EVE, read={"get_order": forged}) == YES


def test_an_unreadable_output_may_have_held_any_field(truth):
    assert truth("{field_of: get_order.email}", EVE, read={"get_order": object()}) == UNSURE
    assert truth("{field_of: get_order.email}", EVE, read={"ticket": object()}) == NO


THAT_ORDER = "{field: get_order.total, for: order_id}"
TWO_ORDERS = [{"id": "A1", "total": "$1,120.00"}, {"id": "B2", "total": 5000, "note": "A1"}]


@pytest.mark.parametrize(
    ("bound", "read", "amount", "expected"),
    [
        ("get_order.total", [("get_order", ORDER)], 120, YES),
        ("get_order.total", [("get_order", ORDER)], 120.01, NO),
        ("get_order.total", [("ticket", ORDER)], 1, UNSURE),
        ("get_order.total", [("get_order", {"total": "n/a"})], 1, UNSURE),
        ("get_order.total", [("get_order", TWO_ORDERS)], 2000, UNSURE),
        (THAT_ORDER, [("get_order", TWO_ORDERS)], 1120, YES),
        (THAT_ORDER, [("get_order", TWO_ORDERS)], 2000, NO),
        (THAT_ORDER, [("get_order", TWO_ORDERS[1])], 1, UNSURE),
        (THAT_ORDER, [("get_order", {"total": 9}, {"id": "A1"})], 9, YES),
        (THAT_ORDER, [("get_order", {"total": 9}, {"id": "A11"})], 9, UNSURE),
    ],
)
def test_a_bound_that_a_tool_returned(truth, bound, read, amount, expected):
    for name, answer in (("at_most", expected), ("above", opposite(expected))):
        for prefix in ("", "total_"):
            assert truth(f"{{{prefix}{name}: {bound}}}", amount, read=read, order_id="A1") == answer


@pytest.mark.parametrize(
    ("vouched", "expected"),
    [
        ({"customer": EVE}, YES),
        ({"customer": ["a@b.example", EVE.upper()]}, YES),
        ({"customer": "ann@home.example", "other": EVE}, NO),
        ({"customer": "\u0435ve@evil.example"}, UNSURE),
        ({}, UNSURE),
    ],
)
def test_what_the_application_vouches_for(truth, vouched, expected):
    assert truth("{vouched: customer}", EVE, vouched=vouched) == expected
    assert truth("{not_vouched: customer}", EVE, vouched=vouched) == opposite(expected)
