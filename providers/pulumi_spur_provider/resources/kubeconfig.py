"""The kubeconfig. It is a resource of its own so that it stays known while membership changes."""

from contextlib import closing

from pulumi import dynamic

from ..converge import teardown
from ..engine import keys
from ..errors import KubernetesError, SpurError
from ..kubernetes.api import UNAUTHORIZED, Api
from ..plan.membership.cluster import how_to_renew_kubeconfig
from ..plan.model import stored
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.ownership.intent import successor
from ..plan.specs.specs import ClusterSpec
from ..plan.syntax.diagnostics import Report
from .applying import working_on
from .base import Props, Provider, differ, kept, speaking_for
from .claims import cluster_in

_SUBJECT = "the cluster's kubeconfig"
_GIVEN = "from_program"


class KubeconfigProvider(Provider):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        request = self.request(news)
        checked, report = kept(news, "cluster", "incarnation", "available", keys.KUBECONFIG), Report()
        if request.program.of_kind("cluster"):
            checked[keys.OWNER] = request.resource
        if isinstance(receipt := news.get(keys.RECEIPT), str):
            with speaking_for(_SUBJECT):
                if stored.load(Receipt, receipt, "the cluster's state").awaits_kubeconfig:
                    fix = how_to_renew_kubeconfig(cluster_in(news))
                    report.error("does not open the new cluster.", fix, code="new-ca", input="kubeconfig")
        if keys.KUBECONFIG in news:
            checked |= {_GIVEN: True, "available": True}
        elif olds.get("available") and not olds.get(_GIVEN) and not differ(olds, news, "incarnation"):
            checked["available"] = True  # what was fetched still works, even if the controller has stopped serving one
        if isinstance(given := news.get(keys.KUBECONFIG), str):
            try:
                source = self.session.source(preview=request.preview)
                checked[keys.KUBECONFIG] = source.kubeconfig_text(given) or olds.get(keys.KUBECONFIG, given)
            except SpurError as error:
                report.error(str(error), code="invalid-input", input="kubeconfig")
        return self.conclude(_SUBJECT, report, checked, "")

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if keys.CONTEXT in news:  # a refresh, which does not call `check`
            return dynamic.DiffResult(changes=False)
        # Never a replacement: in passing one on to the Kubernetes provider, the engine closes that provider too early.
        watched = ["cluster", "incarnation", "available", _GIVEN]
        if _GIVEN in news:
            watched.append(keys.KUBECONFIG)
        return dynamic.DiffResult(changes=differ(olds, news, *watched))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("kubeconfig", self._with_value(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._with_value(news))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Each call may mint new credentials, so a refresh fetches them only once the stored ones have expired."""
        super().read(id_, props)
        expired = props["available"] and not props.get(_GIVEN) and _is_rejected(props[keys.KUBECONFIG])
        return dynamic.ReadResult(id_, self._with_value(props) if expired else props)

    def delete(self, _id: str, props: Props) -> None:
        """Pulumi deletes this before it drops the pools' claims, so a destroy that cannot succeed stops here."""
        with speaking_for("the cluster"):
            self.session.controller.ping()
        if successor(self.session.program):
            return
        kubeconfig = props[keys.KUBECONFIG]
        self.session.lend_kubeconfig(kubeconfig)
        # It has no claim, so this one says only what is known here.
        claim = ClusterClaim(
            spec=ClusterSpec(), resource=props.get(keys.OWNER, ""), stack="", kubernetes=bool(kubeconfig)
        )
        with working_on(self.session, claim, props["cluster"], kubeconfig if props.get(_GIVEN) else None) as task:
            teardown.check_ahead(task, is_owned=keys.OWNER in props)

    def _with_value(self, props: Props) -> Props:
        if props.get(_GIVEN):
            return props
        with speaking_for(_SUBJECT):
            return props | {keys.KUBECONFIG: self.session.controller.admin_kubeconfig() if props["available"] else ""}


def _is_rejected(kubeconfig: str) -> bool:
    try:
        with closing(Api(kubeconfig)) as api:
            api.get("/api/v1/namespaces/kube-system")
    except SpurError as error:
        return isinstance(error, KubernetesError) and error.status == UNAUTHORIZED
    return False
