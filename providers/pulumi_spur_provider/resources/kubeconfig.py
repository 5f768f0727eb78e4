"""The kubeconfig. It is a resource of its own so that it stays known while membership changes."""

from contextlib import closing

from pulumi import dynamic

from ..engine import keys
from ..errors import KubernetesError, SpurError
from ..kubernetes.api import UNAUTHORIZED, Api
from ..kubernetes.reader import OwnersReader
from ..plan.membership.cluster import how_to_renew_kubeconfig
from ..plan.model import stored
from ..plan.model.claims import Receipt
from ..plan.model.objects import Seen
from ..plan.nodes.gate import holds_foreign_pools
from ..plan.ownership.intent import successor
from ..plan.syntax.diagnostics import Report
from ..run.testimony import Testimony
from .base import Props, Provider, differ, kept, speaking_for
from .claims import cluster_in

_SUBJECT = "the cluster's kubeconfig"
_GIVEN = "from_program"


class KubeconfigProvider(Provider):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        request = self.request(news)
        checked, report = kept(news, "cluster", "incarnation", "available", keys.KUBECONFIG), Report()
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
            self.session.refuse_deletion_if_cut_short()
            self.session.controller.ping()
            if successor(self.session.program) or not (kubeconfig := props[keys.KUBECONFIG]):
                return
            self.session.testimony.stored_kubeconfig = kubeconfig
            if not (seen := _seen(kubeconfig, self.session.testimony)):
                return  # the membership's deletion decides what that means
            token, found = props["cluster"], seen.record
            if found.cluster == token and (why := holds_foreign_pools(found, token, found.holders[token].stack)):
                raise SpurError(why)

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


def _seen(kubeconfig: str, testimony: Testimony) -> Seen | None:
    api = None
    try:
        with closing(Api(kubeconfig)) as api:
            testimony.last_seen = OwnersReader(api).objects
            return testimony.last_seen
    except SpurError as error:
        testimony.note_failure(error)
        return None
    finally:
        if api and api.has_answered:
            testimony.may_be_alive = True
