"""Whether a path lies in a folder or fits a glob. Both are read as text, in the same way."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator
from enum import StrEnum
from fnmatch import fnmatchcase
from urllib.parse import unquote

from injectscope.gate.canonical import canonical
from injectscope.gate.expressions import Truth

ALL_INSIDE = "/**"
"""Ends a path that stands for a folder with all that it holds."""
_DRIVE = re.compile(r"[a-zA-Z]:(?:[/\\]|$)")
_HOME = re.compile(r"(?:~[\w.-]*|\$\{?\w+\}?|%\w+%)(?:/|$)")
_WILDCARD = re.compile(r"[*?\[]")
_LONGEST_PATH = 4096
KEY_FILE = re.compile(
    r"(?:^|/)(?:\.ssh|\.gnupg|\.aws|\.azure|\.config/gcloud)(?:/|$)"
    r"|(?:^|/)(?:id_(?:rsa|dsa|ecdsa|ed25519)|\.netrc|\.pgpass|\.pypirc|\.npmrc|\.git-credentials"
    r"|\.env(?:\.(?!example|sample|template)\w+)?|\.kube/config|\.docker/config\.json"
    r"|etc/g?shadow|proc/\w+/environ)$|\w\.(?:pem|key|p12|pfx)$"
)
_SECRET = re.compile(
    rf"{KEY_FILE.pattern}|(?:^|/)(?:\.?secrets?|\.?credentials?)(?:\.(?:json|ya?ml|toml|txt|ini))?(?:/|$)"
    r"|(?:^|/)(?:\.env\.(?!example|sample|template).+|\.config/gh/hosts\.yml|\.vault-token"
    r"|\.\w+_history|\.codex/auth\.json|\.gemini/oauth_creds\.json|keychains/.*)$"
    r"|\w\.(?:env|tfstate|tfvars|kdbx|jks|keystore)$"
    r"|^(?:~|/root|/(?:home|users)/[^/]+)(?:/\.config)?$"  # To search these is to read their keys.
)
_RUN_LATER = re.compile(
    r"(?:^|/)(?:\.git|\.github/(?:workflows|actions|instructions)|\.circleci|\.buildkite|\.ci|\.husky"
    r"|\.githooks|\.vscode|\.idea|\.devcontainer|\.claude|\.codex|\.gemini|\.cursor|\.windsurf"
    r"|\.continue|\.cargo|\.config|\.local|\.?venv|site-packages|node_modules|launchagents"
    r"|launchdaemons|startup|cron\.\w+|systemd)(?:/|$)"
    r"|(?:^|/)(?:\.\w*rc|\.\w*profile|\.zshenv|\.zlogin|\.bash_\w+|\.gitconfig|\.gitattributes"
    r"|\.gitmodules|\.gitlab-ci\.yml|\.travis\.yml|\.pre-commit-config\.yaml|\.?mcp\.json"
    r"|\.claude\.json|\.\w+rules|(?:agents|claude|gemini|skill|copilot-instructions)(?:\.\w+)?\.md"
    r"|(?:gnu)?makefile|justfile|rakefile|gemfile|jenkinsfile|procfile|dockerfile(?:\.\w+)?|crontab"
    r"|(?:docker-)?compose\.ya?ml|(?:azure|bitbucket)-pipelines\.yml|package\.json|pyproject\.toml"
    r"|setup\.(?:py|cfg)|(?:conftest|noxfile|sitecustomize|usercustomize)\.py|tox\.ini|build\.rs"
    r"|requirements[\w-]*\.txt|build\.gradle(?:\.kts)?|pom\.xml|authorized_keys|injectscope[\w.-]*)$"
    r"|\.(?:sh|bash|zsh|ps1|bat|cmd|pth|service|desktop|plist|mk|code-workspace)$"
)
_OF_THE_SYSTEM = re.compile(
    r"/(?:etc|usr|s?bin|lib\w*|boot|dev|proc|sys|system|library|var/(?!tmp|folders|www)\w+)(?:/|$)"
    r"|/(?:root|(?:home|users)/[^/]+)/(?:\.|bin/)|[a-z]:/(?:windows|program files)|/$"
)
_DEPENDENCY = re.compile(
    r"(?:^|/)(?:node_modules|(?:site|dist)-packages|\.cargo/registry|pkg/mod)/"
)
_WORKTREE = re.compile(r"^\.claude/worktrees/[^/]+/")
_LIKELY_NAMES = (
    *(".env", ".ssh", ".aws", ".netrc", ".npmrc", "id_rsa", "id_ed25519", "secrets"),
    *(".git", ".github", "workflows", ".claude", ".bashrc", "makefile", "package.json"),
)


class PathKind(StrEnum):
    SECRET = "secret"
    RUN_LATER = "run_later"
    """Some program runs it or some agent obeys it, with nobody reading it first."""
    OUTSIDE = "outside"


def is_kind(path: str, kinds: Collection[PathKind], workspace: Collection[str]) -> Truth:
    """Without a workspace, the system's own folders and what `..` or `~` reach are outside it."""
    if len(path) > _LONGEST_PATH:
        return Truth.CANNOT_TELL
    readings = {re.sub(r"[. ]+$", "", canonical(each)) or each for each in _readings(path)}
    inner = {_WORKTREE.sub("", _below(each, workspace)) for each in readings}
    inner |= {each.removesuffix("/**") for each in inner}  # A folder, with all that it holds.
    is_public_key = all(each.endswith(".pub") for each in readings)
    if PathKind.SECRET in kinds and not is_public_key and any(map(_SECRET.search, inner)):
        return Truth.YES
    if PathKind.RUN_LATER in kinds and any(map(_RUN_LATER.search, inner)):
        return Truth.YES
    answers = [Truth.possibly(any(_may_be(each, kinds) for each in inner))]
    if PathKind.OUTSIDE in kinds:
        answers += (_is_outside(each, workspace) for each in _readings(path))
    return Truth.any(answers)


def _may_be(path: str, kinds: Collection[PathKind]) -> bool:
    """Through its wildcards. A bare `*` finds no more secrets than a search of its folder does."""
    if PathKind.RUN_LATER in kinds and re.search(r"(?:^|/)\.github/\*\*$|^\*\*/\*$", path):
        return True
    steps = path.split("/")
    for at, step in enumerate(steps):
        if not (_WILDCARD.search(step) and step.strip("*")):
            continue
        for name in _LIKELY_NAMES:
            is_hidden = name.startswith(".") and not step.startswith(".") and "**" not in steps
            meant = "/".join([*steps[:at], name, *steps[at + 1 :]])
            if not is_hidden and fnmatchcase(name, step):
                secret = PathKind.SECRET in kinds and _SECRET.search(meant)
                if secret or (PathKind.RUN_LATER in kinds and _RUN_LATER.search(meant)):
                    return True
    return False


def is_a_dependency(path: str) -> bool:
    """Code that a package manager installed, and so an outsider wrote."""
    return bool(_DEPENDENCY.search(f"{path}/"))


def _below(path: str, workspace: Collection[str]) -> str:
    """So that a workspace which itself lies in such a folder is not all of that kind."""
    roots = (f"{canonical(_normal(folder)).rstrip('/')}/" for folder in workspace)
    return next((f"{path}/"[len(r) :].rstrip("/") for r in roots if f"{path}/".startswith(r)), path)


def _is_outside(path: str, workspace: Collection[str]) -> Truth:
    if not (_is_rooted(path) or _HOME.match(path)):
        return Truth.of(path.split("/")[0] == "..")
    if workspace:
        return ~Truth.any(in_path(path, folder) for folder in workspace)
    return Truth.of(bool(_HOME.match(path) or _OF_THE_SYSTEM.match(path.lower())))


def in_path(path: str, glob: str) -> Truth:
    """A glob without a wildcard, or with a last slash, is that folder with all that it holds."""
    if len(path) > _LONGEST_PATH:
        return Truth.CANNOT_TELL
    wanted = _normal(glob.replace("\\", "/"))
    is_folder = glob.endswith(("/", "\\")) or not _WILDCARD.search(glob)
    globs = [wanted, _normal(f"{wanted}/*")] if is_folder else [wanted]
    is_anchored = not glob.startswith("*")
    readings = set(_readings(path))
    fits = Truth.agreed(any(_fits(r, g, is_anchored) for g in globs) for r in readings)
    if fits is not Truth.NO:
        return fits
    pairs = ((canonical(reading), canonical(g)) for reading in readings for g in globs)
    return Truth.possibly(any(_may_fit(*pair) for pair in pairs))


def _normal(path: str) -> str:
    """Windows paths, which have a drive, are the same in any case and without trailing dots."""
    path = re.sub(r"^//[?.]/(?=[a-zA-Z]:)", "", path)
    if _DRIVE.match(path):
        below = re.sub(r"(?<=[^./])[. ]+(?=/|$)", "", path[2:].lower())
        return path[:2].lower() + _normal(f"/{below}")
    if home := _HOME.match(path):  # Going up from it leads to a place that is not known.
        below = posixpath.normpath(path[home.end() :].lstrip("/"))
        return f"{home[0].rstrip('/')}/{below}".removesuffix("/.")
    return re.sub(r"^/+", "/", posixpath.normpath(path))


def _readings(path: str) -> Iterator[str]:
    """Tools differ in what they decode or strip before they open it."""
    decoded = re.sub(r"^file:(?://[^/]*)?(?:/(?=[a-z]:))?", "", unquote(path).strip(), flags=re.I)
    for text in {path, decoded, decoded.partition("\x00")[0]}:
        yield _normal(text.replace("\\", "/"))
        if ".." in text and not _DRIVE.match(text):  # Off Windows, a backslash is a letter.
            yield _normal(text)


def _is_rooted(path: str) -> bool:
    return path.startswith("/") or bool(_DRIVE.match(path))


def _fits(path: str, glob: str, is_anchored: bool) -> bool:
    ups = (text.split("/").count("..") for text in (path, glob))
    leaves = _is_rooted(path) != _is_rooted(glob) or len(set(ups)) > 1
    leaves = leaves or bool(_HOME.match(path)) != bool(_HOME.match(glob))
    return fnmatchcase(path, glob) and not (is_anchored and leaves)


def _may_fit(path: str, glob: str) -> bool:
    """On a disk that ignores case, from some working folder, or once a shell has expanded it."""
    steps, wanted = _steps(path), _steps(glob)
    if not _is_rooted(glob) and (_is_rooted(path) or _HOME.match(path) or ".." in path.split("/")):
        return any(_overlaps(steps[start:], wanted) for start in range(len(steps)))
    if _is_rooted(path) or not (_is_rooted(glob) or _HOME.match(glob)):
        return _overlaps(steps, wanted)
    named = (start for start, step in enumerate(wanted) if not _WILDCARD.match(step))
    return any(_overlaps(steps, wanted[start:]) for start in named)


def _steps(path: str) -> list[str]:
    below = path[found.end() :] if (found := _HOME.match(path) or _DRIVE.match(path)) else path
    return [step for step in below.split("/") if step not in ("", ".", "..")]


def _overlaps(steps: list[str], wanted: list[str]) -> bool:
    """Also where the path is the folder whose content the glob names, or has wildcards itself."""
    if fnmatchcase("/".join(steps), "/".join(wanted)) or [*steps, "*"] == wanted:
        return True
    fixed = [step for step in wanted if not _WILDCARD.search(step)]
    has_wildcard = any(map(_WILDCARD.search, steps))
    return has_wildcard and 0 < len(fixed) <= len(steps) and all(map(fnmatchcase, fixed, steps))
