#!/bin/sh
# sandwatch puts this hook in front of the user's own, in a sandbox in which some tracked files or other worktrees are read-only.
# Where git can't write a file, it leaves the old one and goes on, and the next commit reverts that file.
top=@TOP@ own=@HOOK@
git() { command git -c core.hooksPath=/dev/null "$@"; }
differing() { git diff --name-only --no-renames "$@" -- @PATHS@ 2> /dev/null; }
# Git writes nothing for a submodule whose commit differs, unless it is set to recurse.
blocked() {
    [ "$(git config --bool submodule.recurse)" = true ] && ignored=dirty || ignored=all
    differing --diff-filter=M --ignore-submodules=$ignored "$@"
    differing --diff-filter=m --ignore-submodules=dirty "$@"
}
is_blocked() { [ -n "$(echo @PATHS@)" ] && [ "$(git rev-parse --show-toplevel 2> /dev/null)" = "$top" ] && [ -n "$(blocked "$@")" ]; }
refuse() {
    echo "sandwatch: the $1, since it changes files that are read-only in this sandbox:" >&2
    shift
    blocked "$@" | head >&2
    exit 1
}
refuse_if_blocked() {
    what=$1
    shift
    if is_blocked "$@"; then refuse "$what was refused" "$@"; fi
}

case ${0##*/} in
post-checkout)
    if [ "$3" = 1 ] && [ "$1" != "$2" ] && [ ! -d "$(git rev-parse --git-path rebase-merge)" ] && is_blocked "$1" "$2"; then
        blocked -z "$1" "$2" | git --literal-pathspecs reset -q "$1" --pathspec-from-file=- --pathspec-file-nul
        if [ "$(git rev-parse -q --verify '@{-1}')" = "$1" ]; then
            git checkout -q -
        else
            # `checkout -B` has moved the branch that was checked out.
            git checkout -q -B "$(git branch --show-current)" "$1"
        fi
        refuse "switch was taken back" "$1" "$2"
    fi
    ;;
pre-rebase)
    [ "$1" = --root ] || refuse_if_blocked rebase HEAD "$1"
    ;;
reference-transaction)
    updates=$(cat)
    read -r _ new ref << END
$updates
END
    case "$1 $ref $GIT_REFLOG_ACTION" in
    # A merge sets ORIG_HEAD before it changes any file, and names its target in this variable.
    "prepared ORIG_HEAD merge "*) refuse_if_blocked merge "HEAD...${GIT_REFLOG_ACTION##* }" ;;
    "prepared ORIG_HEAD pull"*) refuse_if_blocked merge HEAD...FETCH_HEAD ;;
    "prepared refs/stash "*)
        git rev-list -g refs/stash 2> /dev/null | grep -q "$new" || refuse_if_blocked stash "$new^" "$new"
        ;;
    # A rename has deleted the old branch by the time that it fails to update another worktree's HEAD.
    "prepared refs/heads/"*)
        if tr '\0' ' ' < /proc/$PPID/cmdline | grep -Eq ' branch( -[^ ]+)* (-[a-z]*[mM]|--move) ' &&
            [ "$(git symbolic-ref -q HEAD)" != "$ref" ] && git worktree list --porcelain | grep -Fqx "branch $ref"; then
            logs=$(git rev-parse --git-common-dir)/logs
            mv "$logs/refs/.tmp-renamed-log" "$logs/$ref" 2> /dev/null
            echo "sandwatch: the rename was refused, since another worktree has $ref checked out" >&2
            exit 1
        fi
        ;;
    esac
    [ ! -x "$own" ] || printf '%s\n' "$updates" | "$own" "$@"
    exit
    ;;
esac
[ ! -x "$own" ] || exec "$own" "$@"
