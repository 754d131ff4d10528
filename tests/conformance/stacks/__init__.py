"""A stack is a module here that holds an agent as its user would write it. It never names us.

It is imported only in a worker process, which calls `watch()`. It has:

    TITLE, PACKAGES       for the table: its name, and the packages whose versions are shown
    run(case), arun(case)          any of these four. The first two return the answer,
    stream(case), astream(case)    and the others are generators of its text
    ask(case, question)   one sync model call outside any agent; returns the text
    instrument(tracer_provider)    switches on the user's own instrumentor
    ABSENT = {scenario: reason}    the framework has no such thing; also "scenario/mode"
    UNKNOWABLE = {(scenario, aspect): reason}    it gives no way to know; "*" is any scenario

case.py has what `case` offers, and judge.py the aspects. An UNKNOWABLE aspect may differ, and
the table gives the reason where it does. Rarely, a stack also has:

    adapt(turns)          returns the turns in the form that its agent needs of a model
    READS_TO_THE_END      modes in which it finishes a model call although its reader has left
    OWN_TOOLS             names of the framework's own tools, which need not be recorded
    is_own_message(role, parts)       whether the framework added it to the conversation
    connect(root, capture_content)    a context manager to take the place of `watch()`

A stack with `<name>.txt` (pinned requirements) or `<name>.package.json` beside it gets an
environment of its own, whose folder is $CONFORMANCE_ENVIRONMENT. It runs in `make frameworks`,
and the others in `make test`. A module whose name starts with `_` is no stack.
"""
