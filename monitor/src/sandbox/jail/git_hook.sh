#!/bin/sh
# sandwatch puts this hook in front of the user's own, in a sandbox in which some tracked files are read-only.
# Where git can't write a file, it leaves the old one and goes on, and the next commit reverts that file.
top=@TOP@ own=@HOOK@
git() { command git -c core.hooksPath=/dev/null "$@"; }
blocked() { git diff --name-only --no-renames "$@" -- @PATHS@ 2> /dev/null; }
is_blocked() { [ "$(git rev-parse --show-toplevel 2> /dev/null)" = "$top" ] && [ -n "$(blocked "$@")" ]; }
refuse() {
    echo "sandwatch: the $1, since it changes files that are read-only in this sandbox:" >&2
    shift
    blocked "$@" | head >&2
    exit 1
}

case ${0##*/} in
post-checkout)
    if [ "$3" = 1 ] && [ "$1" != "$2" ] && [ ! -d "$(git rev-parse --git-path rebase-merge)" ] && is_blocked "$1" "$2"; then
        blocked -z "$1" "$2" | git --literal-pathspecs reset -q "$1" --pathspec-from-file=- --pathspec-file-nul
        git checkout -q -
        refuse "switch was taken back" "$1" "$2"
    fi
    ;;
pre-rebase)
    if [ "$1" != --root ] && is_blocked HEAD "$1"; then refuse "rebase was refused" HEAD "$1"; fi
    ;;
reference-transaction)
    # A merge sets ORIG_HEAD before it changes any file, and names its target here.
    case "$1 $GIT_REFLOG_ACTION" in
    "prepared merge "*) target=${GIT_REFLOG_ACTION##* } ;;
    "prepared pull"*) target=FETCH_HEAD ;;
    *) target= ;;
    esac
    if [ -n "$target" ]; then
        updates=$(cat)
        case $updates in
        *" ORIG_HEAD") if is_blocked "HEAD...$target"; then refuse "merge was refused" "HEAD...$target"; fi ;;
        esac
        [ ! -x "$own" ] || printf '%s\n' "$updates" | "$own" "$@"
        exit
    fi
    ;;
esac
[ ! -x "$own" ] || exec "$own" "$@"
