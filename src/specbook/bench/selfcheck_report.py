"""`selfcheck --report`: what the checks found on a machine, and what its passes cost."""

from dataclasses import replace
from typing import Self

from specbook.api.view import printable
from specbook.bench.pass_report import PassReport
from specbook.files import without_folders


class SelfcheckReport(PassReport):
    """The findings are `settings["checks"]`. It has no runs if the passes could not be timed."""

    kind = "selfcheck"

    @property
    def verdict(self) -> str:
        passed = [each["passed"] for each in self.settings["checks"]]
        return f"{sum(passed)} of {len(passed)} checks passed."

    def shareable(self) -> Self:
        """A copy whose error messages name no folders."""
        settings = dict(self.settings)
        settings["checks"] = [
            each | {"detail": without_folders(each["detail"])} for each in settings["checks"]
        ]
        if settings["untimed"]:
            settings["untimed"] = without_folders(settings["untimed"])
        return replace(self, settings=settings)

    def as_text(self) -> str:
        failures = [
            "FAIL {check}: {detail}".format(**each)
            for each in self.settings["checks"]
            if not each["passed"]
        ]
        untimed = self.conditions(f"No pass was timed: {self.settings['untimed']}") + "\n"
        timings = super().as_text() if self.runs else untimed
        return printable("\n".join([self.verdict, *failures, "", timings]))
