"""The kubeconfig. It is a resource of its own so that it stays known while membership changes."""

from contextlib import closing

from pulumi import dynamic

from .. import converge
from ..engine import keys
from ..errors import KubernetesError, SpurError
from ..kubernetes.api import UNAUTHORIZED, Api
from ..plan.membership.kubeconfig_advice import how_to_renew_kubeconfig
from ..plan.model import stored
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.ownership.intent import successor
from ..plan.specs.specs import ClusterSpec
from ..plan.syntax.diagnostics import Report
from . import unattended
from .applying import working_on
from .base import Props, Provider, copied, differ, speaking_for
from .claims import cluster_in

_SUBJECT = "the cluster's kubeconfig"
_GIVEN = "from_program"  # set if the program gives the kubeconfig, and the controller does not


class KubeconfigProvider(Provider):
    """Stores the kubeconfig that the program gives, or fetches one from the controller."""

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        """Read the program's kubeconfig if it gives one, and say whether the cluster has a kubeconfig at all."""
        request = self.request(news)
        checked, report = copied(news, "cluster", "incarnation", "available", keys.KUBECONFIG), Report()
        if request.program.of_kind("cluster"):
            checked[keys.OWNER] = request.resource
        _refuse_if_outdated(news, report)
        was_fetched = olds.get("available") and not olds.get(_GIVEN)
        if keys.KUBECONFIG in news:
            checked |= {_GIVEN: True, "available": True}
        elif was_fetched and not differ(olds, news, "incarnation"):
            checked["available"] = True  # what was fetched still works, even if the controller has stopped serving one
        if isinstance(given := news.get(keys.KUBECONFIG), str):
            try:
                source = self.session.source(preview=request.preview)
                checked[keys.KUBECONFIG] = source.kubeconfig_text(given) or olds.get(keys.KUBECONFIG, given)
            except SpurError as error:
                report.error(str(error), code="invalid-input", input="kubeconfig")
        if self.session.is_unattended and not report.errors and self._is_edited(olds, checked, request.urn):
            unattended.refuse_changed_inputs([keys.KUBECONFIG], report)
        return self.conclude(_SUBJECT, report, checked, "")

    def _is_edited(self, olds: Props, checked: Props, urn: str) -> bool:
        """Return whether the kubeconfig's text has changed, and may have changed by an edit.

        A file can be renewed with no edit. Only a claim that uses the kubeconfig can tell, as it stores the path, and
        it refuses an edit itself.
        """
        claim_has_compared = any(each.urn == urn and each.kubeconfig for each in self.session.update.plans.values())
        return not claim_has_compared and differ(olds, checked, keys.KUBECONFIG)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """Report a change for another cluster, another source of the kubeconfig, or another text from the program."""
        if keys.CONTEXT in news:  # a refresh, which does not call `check`
            return dynamic.DiffResult(changes=False)
        # Never a replacement: in passing one on to the Kubernetes provider, the engine closes that provider too early.
        watched = ["cluster", "incarnation", "available", _GIVEN]
        if _GIVEN in news:
            watched.append(keys.KUBECONFIG)
        return dynamic.DiffResult(changes=differ(olds, news, *watched))

    def create(self, props: Props) -> dynamic.CreateResult:
        """Store the kubeconfig."""
        return dynamic.CreateResult("kubeconfig", self._with_kubeconfig(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        """Store the kubeconfig."""
        return dynamic.UpdateResult(self._with_kubeconfig(news))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Fetch a new kubeconfig in a refresh, but only if the stored one has expired: each fetch makes credentials."""
        super().read(id_, props)
        expired = props["available"] and not props.get(_GIVEN) and _is_rejected(props[keys.KUBECONFIG])
        return dynamic.ReadResult(id_, self._with_kubeconfig(props) if expired else props)

    def delete(self, _id: str, props: Props) -> None:
        """Stop a destroy that cannot succeed. Pulumi deletes this resource before it drops the pools' claims."""
        with speaking_for("the cluster"):
            if self.session.is_unattended:
                unattended.refuse_a_deletion()
            self.session.controller.ping()
        if successor(self.session.program):
            return
        kubeconfig = props[keys.KUBECONFIG]
        self.session.lend_kubeconfig(kubeconfig)
        # This resource stores no claim, so make one from what it does know.
        claim = ClusterClaim(
            spec=ClusterSpec(), resource=props.get(keys.OWNER, ""), stack="", kubernetes=bool(kubeconfig)
        )
        with working_on(self.session, claim, props["cluster"], kubeconfig if props.get(_GIVEN) else None) as task:
            converge.teardown.check_ahead(task, is_owned=keys.OWNER in props)

    def _with_kubeconfig(self, props: Props) -> Props:
        """Return the properties with a kubeconfig from the controller, unless the program gave one."""
        if props.get(_GIVEN):
            return props
        with speaking_for(_SUBJECT):
            return props | {keys.KUBECONFIG: self.session.controller.admin_kubeconfig() if props["available"] else ""}


def _refuse_if_outdated(news: Props, report: Report) -> None:
    """Report an error if the cluster was started anew, and the program's kubeconfig is still that of the old one."""
    if isinstance(receipt := news.get(keys.RECEIPT), str):
        with speaking_for(_SUBJECT):
            if stored.load(Receipt, receipt, "the cluster's state").awaits_kubeconfig:
                fix = how_to_renew_kubeconfig(cluster_in(news))
                report.error("does not open the new cluster.", fix, code="new-ca", input="kubeconfig")


def _is_rejected(kubeconfig: str) -> bool:
    """Return whether the API server answers, and does not accept these credentials."""
    try:
        with closing(Api(kubeconfig)) as api:
            api.get("/api/v1/namespaces/kube-system")
    except SpurError as error:
        return isinstance(error, KubernetesError) and error.status == UNAUTHORIZED
    return False
