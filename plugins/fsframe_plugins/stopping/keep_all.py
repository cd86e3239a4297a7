"""The rule of a selector that only filters."""

from fsframe import Component, Data, Result, Round, Task, Verdict, component


@component
class KeepAll(Component):
    """Keep every column that the filter kept. It needs no target and no importance backend."""

    tasks = tuple(Task)
    takes_weights = adjusts = takes_groups = takes_hypothesis = True
    sees_target = False

    def methods_sentence(self, data: Data, result: Result) -> str:
        return "All remaining columns were kept."

    def decide(self, round: Round) -> Verdict:
        reasons = dict.fromkeys(round.survivors.tolist(), "No filter removed it")
        return Verdict(selected=round.survivors, reasons=reasons, done=True)
