# All that pulumi-spur needs of a kubeconfig whose user is `pulumi-spur`. Workloads need rights of their own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pulumi-spur}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [pods, persistentvolumes, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]} # only for ignore_disruption_budgets and grace
  - {apiGroups: [""], resources: [events], verbs: [create, list, delete]} # only for notice and grace
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattachments], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]} # only with AMD's DRA driver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pulumi-spur}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pulumi-spur}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: pulumi-spur}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pulumi-spur, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [pulumi-spur-owners], verbs: [get, patch]}
  - apiGroups: [""] # the history of loans, a month in each
    resources: [configmaps]
    verbs: [get, patch]
    resourceNames: [
      pulumi-spur-history-00, pulumi-spur-history-01, pulumi-spur-history-02, pulumi-spur-history-03,
      pulumi-spur-history-04, pulumi-spur-history-05, pulumi-spur-history-06, pulumi-spur-history-07,
      pulumi-spur-history-08, pulumi-spur-history-09, pulumi-spur-history-10, pulumi-spur-history-11,
      pulumi-spur-history-12, pulumi-spur-history-13]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pulumi-spur, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pulumi-spur}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: pulumi-spur}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pulumi-spur, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pulumi-spur, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pulumi-spur}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: pulumi-spur}]
---
# For the pod that closes local volumes to batch users. Whoever may start a pod can be root on any worker.
# Without these two objects, a node that holds volumes goes back only after an admin has applied a manifest.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pulumi-spur, namespace: local-path-storage}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [local-path-config], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pulumi-spur, namespace: local-path-storage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pulumi-spur}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: pulumi-spur}]
