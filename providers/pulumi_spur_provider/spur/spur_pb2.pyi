from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NodeState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    IDLE: _ClassVar[NodeState]
    ALLOCATED: _ClassVar[NodeState]
    MIXED: _ClassVar[NodeState]
    DOWN: _ClassVar[NodeState]
    DRAIN: _ClassVar[NodeState]
    DRAINING: _ClassVar[NodeState]
    ERROR: _ClassVar[NodeState]
    UNKNOWN: _ClassVar[NodeState]
    SUSPENDED: _ClassVar[NodeState]
IDLE: NodeState
ALLOCATED: NodeState
MIXED: NodeState
DOWN: NodeState
DRAIN: NodeState
DRAINING: NodeState
ERROR: NodeState
UNKNOWN: NodeState
SUSPENDED: NodeState

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Acceptance(_message.Message):
    __slots__ = ("accepted", "message")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    accepted: bool
    message: str
    def __init__(self, accepted: _Optional[bool] = ..., message: _Optional[str] = ...) -> None: ...

class Time(_message.Message):
    __slots__ = ("seconds",)
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    seconds: int
    def __init__(self, seconds: _Optional[int] = ...) -> None: ...

class PingResponse(_message.Message):
    __slots__ = ("hostname", "server_time", "version", "cluster_name", "auth_audience", "auth_epoch")
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    SERVER_TIME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_NAME_FIELD_NUMBER: _ClassVar[int]
    AUTH_AUDIENCE_FIELD_NUMBER: _ClassVar[int]
    AUTH_EPOCH_FIELD_NUMBER: _ClassVar[int]
    hostname: str
    server_time: Time
    version: str
    cluster_name: str
    auth_audience: str
    auth_epoch: int
    def __init__(self, hostname: _Optional[str] = ..., server_time: _Optional[_Union[Time, _Mapping]] = ..., version: _Optional[str] = ..., cluster_name: _Optional[str] = ..., auth_audience: _Optional[str] = ..., auth_epoch: _Optional[int] = ...) -> None: ...

class Gpu(_message.Message):
    __slots__ = ("device_id", "gpu_type", "memory_mb")
    DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MB_FIELD_NUMBER: _ClassVar[int]
    device_id: int
    gpu_type: str
    memory_mb: int
    def __init__(self, device_id: _Optional[int] = ..., gpu_type: _Optional[str] = ..., memory_mb: _Optional[int] = ...) -> None: ...

class ResourceSet(_message.Message):
    __slots__ = ("cpus", "memory_mb", "gpus")
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MB_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    cpus: int
    memory_mb: int
    gpus: _containers.RepeatedCompositeFieldContainer[Gpu]
    def __init__(self, cpus: _Optional[int] = ..., memory_mb: _Optional[int] = ..., gpus: _Optional[_Iterable[_Union[Gpu, _Mapping]]] = ...) -> None: ...

class Allocation(_message.Message):
    __slots__ = ("cpus", "memory_mb")
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MB_FIELD_NUMBER: _ClassVar[int]
    cpus: int
    memory_mb: int
    def __init__(self, cpus: _Optional[int] = ..., memory_mb: _Optional[int] = ...) -> None: ...

class NodeInfo(_message.Message):
    __slots__ = ("name", "state", "state_reason", "partitions", "total_resources", "alloc_resources", "arch", "os", "switch_name", "active_reservation", "labels", "reservation_maint", "features", "planned_job_id", "in_reservation", "not_responding")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_REASON_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_RESOURCES_FIELD_NUMBER: _ClassVar[int]
    ALLOC_RESOURCES_FIELD_NUMBER: _ClassVar[int]
    ARCH_FIELD_NUMBER: _ClassVar[int]
    OS_FIELD_NUMBER: _ClassVar[int]
    SWITCH_NAME_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_RESERVATION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    RESERVATION_MAINT_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PLANNED_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    IN_RESERVATION_FIELD_NUMBER: _ClassVar[int]
    NOT_RESPONDING_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: NodeState
    state_reason: str
    partitions: _containers.RepeatedScalarFieldContainer[str]
    total_resources: ResourceSet
    alloc_resources: Allocation
    arch: str
    os: str
    switch_name: str
    active_reservation: str
    labels: _containers.ScalarMap[str, str]
    reservation_maint: bool
    features: _containers.RepeatedScalarFieldContainer[str]
    planned_job_id: int
    in_reservation: bool
    not_responding: bool
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[NodeState, str]] = ..., state_reason: _Optional[str] = ..., partitions: _Optional[_Iterable[str]] = ..., total_resources: _Optional[_Union[ResourceSet, _Mapping]] = ..., alloc_resources: _Optional[_Union[Allocation, _Mapping]] = ..., arch: _Optional[str] = ..., os: _Optional[str] = ..., switch_name: _Optional[str] = ..., active_reservation: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., reservation_maint: _Optional[bool] = ..., features: _Optional[_Iterable[str]] = ..., planned_job_id: _Optional[int] = ..., in_reservation: _Optional[bool] = ..., not_responding: _Optional[bool] = ...) -> None: ...

class GetNodesRequest(_message.Message):
    __slots__ = ("states", "partition", "nodelist")
    STATES_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    NODELIST_FIELD_NUMBER: _ClassVar[int]
    states: _containers.RepeatedScalarFieldContainer[NodeState]
    partition: str
    nodelist: str
    def __init__(self, states: _Optional[_Iterable[_Union[NodeState, str]]] = ..., partition: _Optional[str] = ..., nodelist: _Optional[str] = ...) -> None: ...

class GetNodesResponse(_message.Message):
    __slots__ = ("nodes",)
    NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeInfo]
    def __init__(self, nodes: _Optional[_Iterable[_Union[NodeInfo, _Mapping]]] = ...) -> None: ...

class PartitionInfo(_message.Message):
    __slots__ = ("name", "state", "nodes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: str
    nodes: str
    def __init__(self, name: _Optional[str] = ..., state: _Optional[str] = ..., nodes: _Optional[str] = ...) -> None: ...

class GetPartitionsRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class GetPartitionsResponse(_message.Message):
    __slots__ = ("partitions",)
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    partitions: _containers.RepeatedCompositeFieldContainer[PartitionInfo]
    def __init__(self, partitions: _Optional[_Iterable[_Union[PartitionInfo, _Mapping]]] = ...) -> None: ...

class JobInfo(_message.Message):
    __slots__ = ("job_id", "name", "user", "partition", "state", "start_time", "time_limit", "num_nodes", "nodelist", "resources", "req_gpus")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    NUM_NODES_FIELD_NUMBER: _ClassVar[int]
    NODELIST_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    REQ_GPUS_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    name: str
    user: str
    partition: str
    state: int
    start_time: Time
    time_limit: Time
    num_nodes: int
    nodelist: str
    resources: Allocation
    req_gpus: int
    def __init__(self, job_id: _Optional[int] = ..., name: _Optional[str] = ..., user: _Optional[str] = ..., partition: _Optional[str] = ..., state: _Optional[int] = ..., start_time: _Optional[_Union[Time, _Mapping]] = ..., time_limit: _Optional[_Union[Time, _Mapping]] = ..., num_nodes: _Optional[int] = ..., nodelist: _Optional[str] = ..., resources: _Optional[_Union[Allocation, _Mapping]] = ..., req_gpus: _Optional[int] = ...) -> None: ...

class GetJobsRequest(_message.Message):
    __slots__ = ("states", "nodes")
    STATES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    states: _containers.RepeatedScalarFieldContainer[int]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, states: _Optional[_Iterable[int]] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class GetJobsResponse(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[JobInfo]
    def __init__(self, jobs: _Optional[_Iterable[_Union[JobInfo, _Mapping]]] = ...) -> None: ...

class ReservationInfo(_message.Message):
    __slots__ = ("name", "start_time", "end_time", "nodes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    name: str
    start_time: str
    end_time: str
    nodes: str
    def __init__(self, name: _Optional[str] = ..., start_time: _Optional[str] = ..., end_time: _Optional[str] = ..., nodes: _Optional[str] = ...) -> None: ...

class ListReservationsRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListReservationsResponse(_message.Message):
    __slots__ = ("reservations",)
    RESERVATIONS_FIELD_NUMBER: _ClassVar[int]
    reservations: _containers.RepeatedCompositeFieldContainer[ReservationInfo]
    def __init__(self, reservations: _Optional[_Iterable[_Union[ReservationInfo, _Mapping]]] = ...) -> None: ...

class ClusterNodeStatus(_message.Message):
    __slots__ = ("node", "role", "component_state", "enabled", "reason")
    NODE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_STATE_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    node: str
    role: str
    component_state: str
    enabled: bool
    reason: str
    def __init__(self, node: _Optional[str] = ..., role: _Optional[str] = ..., component_state: _Optional[str] = ..., enabled: _Optional[bool] = ..., reason: _Optional[str] = ...) -> None: ...

class ClusterUpRequest(_message.Message):
    __slots__ = ("control_plane_node", "control_plane_replicas", "control_plane_nodes", "caller", "nodes", "partition", "selector")
    class SelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CONTROL_PLANE_NODE_FIELD_NUMBER: _ClassVar[int]
    CONTROL_PLANE_REPLICAS_FIELD_NUMBER: _ClassVar[int]
    CONTROL_PLANE_NODES_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    control_plane_node: str
    control_plane_replicas: int
    control_plane_nodes: _containers.RepeatedScalarFieldContainer[str]
    caller: str
    nodes: str
    partition: str
    selector: _containers.ScalarMap[str, str]
    def __init__(self, control_plane_node: _Optional[str] = ..., control_plane_replicas: _Optional[int] = ..., control_plane_nodes: _Optional[_Iterable[str]] = ..., caller: _Optional[str] = ..., nodes: _Optional[str] = ..., partition: _Optional[str] = ..., selector: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ClusterChangeResponse(_message.Message):
    __slots__ = ("accepted", "message", "nodes")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    accepted: bool
    message: str
    nodes: _containers.RepeatedCompositeFieldContainer[ClusterNodeStatus]
    def __init__(self, accepted: _Optional[bool] = ..., message: _Optional[str] = ..., nodes: _Optional[_Iterable[_Union[ClusterNodeStatus, _Mapping]]] = ...) -> None: ...

class ClusterStatusResponse(_message.Message):
    __slots__ = ("phase", "control_plane_node", "nodes", "control_plane_nodes", "member_nodes")
    PHASE_FIELD_NUMBER: _ClassVar[int]
    CONTROL_PLANE_NODE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    CONTROL_PLANE_NODES_FIELD_NUMBER: _ClassVar[int]
    MEMBER_NODES_FIELD_NUMBER: _ClassVar[int]
    phase: str
    control_plane_node: str
    nodes: _containers.RepeatedCompositeFieldContainer[ClusterNodeStatus]
    control_plane_nodes: _containers.RepeatedScalarFieldContainer[str]
    member_nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, phase: _Optional[str] = ..., control_plane_node: _Optional[str] = ..., nodes: _Optional[_Iterable[_Union[ClusterNodeStatus, _Mapping]]] = ..., control_plane_nodes: _Optional[_Iterable[str]] = ..., member_nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class ClusterAddNodesRequest(_message.Message):
    __slots__ = ("nodes", "partition", "selector", "caller")
    class SelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    nodes: str
    partition: str
    selector: _containers.ScalarMap[str, str]
    caller: str
    def __init__(self, nodes: _Optional[str] = ..., partition: _Optional[str] = ..., selector: _Optional[_Mapping[str, str]] = ..., caller: _Optional[str] = ...) -> None: ...

class ClusterRemoveNodesRequest(_message.Message):
    __slots__ = ("nodes", "caller", "drain_timeout_secs", "force")
    NODES_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    DRAIN_TIMEOUT_SECS_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    nodes: str
    caller: str
    drain_timeout_secs: int
    force: bool
    def __init__(self, nodes: _Optional[str] = ..., caller: _Optional[str] = ..., drain_timeout_secs: _Optional[int] = ..., force: _Optional[bool] = ...) -> None: ...

class ClusterDownRequest(_message.Message):
    __slots__ = ("reset", "caller")
    RESET_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    reset: bool
    caller: str
    def __init__(self, reset: _Optional[bool] = ..., caller: _Optional[str] = ...) -> None: ...

class ClusterKubeconfigRequest(_message.Message):
    __slots__ = ("user", "caller", "admin")
    USER_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    user: str
    caller: str
    admin: bool
    def __init__(self, user: _Optional[str] = ..., caller: _Optional[str] = ..., admin: _Optional[bool] = ...) -> None: ...

class KubeconfigResponse(_message.Message):
    __slots__ = ("kubeconfig",)
    KUBECONFIG_FIELD_NUMBER: _ClassVar[int]
    kubeconfig: str
    def __init__(self, kubeconfig: _Optional[str] = ...) -> None: ...

class RegisterAgentRequest(_message.Message):
    __slots__ = ("hostname", "resources", "version", "address", "port", "wg_pubkey", "labels")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    WG_PUBKEY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    hostname: str
    resources: ResourceSet
    version: str
    address: str
    port: int
    wg_pubkey: str
    labels: _containers.ScalarMap[str, str]
    def __init__(self, hostname: _Optional[str] = ..., resources: _Optional[_Union[ResourceSet, _Mapping]] = ..., version: _Optional[str] = ..., address: _Optional[str] = ..., port: _Optional[int] = ..., wg_pubkey: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("hostname",)
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    hostname: str
    def __init__(self, hostname: _Optional[str] = ...) -> None: ...

class DeregisterAgentRequest(_message.Message):
    __slots__ = ("hostname", "reason")
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    hostname: str
    reason: str
    def __init__(self, hostname: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class UpdateNodeRequest(_message.Message):
    __slots__ = ("name", "state", "reason", "labels", "remove_labels")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_LABELS_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: NodeState
    reason: str
    labels: _containers.ScalarMap[str, str]
    remove_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[NodeState, str]] = ..., reason: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., remove_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class DrainNodeRequest(_message.Message):
    __slots__ = ("name", "reason")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    name: str
    reason: str
    def __init__(self, name: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class DrainNodeResponse(_message.Message):
    __slots__ = ("actual_state", "running_jobs")
    ACTUAL_STATE_FIELD_NUMBER: _ClassVar[int]
    RUNNING_JOBS_FIELD_NUMBER: _ClassVar[int]
    actual_state: str
    running_jobs: int
    def __init__(self, actual_state: _Optional[str] = ..., running_jobs: _Optional[int] = ...) -> None: ...

class DeregisterNodeRequest(_message.Message):
    __slots__ = ("name", "force", "reason")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    name: str
    force: bool
    reason: str
    def __init__(self, name: _Optional[str] = ..., force: _Optional[bool] = ..., reason: _Optional[str] = ...) -> None: ...

class DeregisterNodeResponse(_message.Message):
    __slots__ = ("evicted_jobs_count",)
    EVICTED_JOBS_COUNT_FIELD_NUMBER: _ClassVar[int]
    evicted_jobs_count: int
    def __init__(self, evicted_jobs_count: _Optional[int] = ...) -> None: ...

class CreatePartitionRequest(_message.Message):
    __slots__ = ("name", "nodes", "selector")
    class SelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    nodes: str
    selector: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., nodes: _Optional[str] = ..., selector: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CreateReservationRequest(_message.Message):
    __slots__ = ("name", "start_time", "duration_minutes", "nodes", "users", "flags")
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    DURATION_MINUTES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    start_time: str
    duration_minutes: int
    nodes: _containers.RepeatedScalarFieldContainer[str]
    users: _containers.RepeatedScalarFieldContainer[str]
    flags: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., start_time: _Optional[str] = ..., duration_minutes: _Optional[int] = ..., nodes: _Optional[_Iterable[str]] = ..., users: _Optional[_Iterable[str]] = ..., flags: _Optional[_Iterable[str]] = ...) -> None: ...

class GpuRequest(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class JobSpec(_message.Message):
    __slots__ = ("name", "partition", "user", "uid", "gid", "num_nodes", "num_tasks", "cpus_per_task", "gpus", "script", "work_dir", "time_limit", "nodelist", "hold")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    NUM_NODES_FIELD_NUMBER: _ClassVar[int]
    NUM_TASKS_FIELD_NUMBER: _ClassVar[int]
    CPUS_PER_TASK_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    WORK_DIR_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    NODELIST_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    name: str
    partition: str
    user: str
    uid: int
    gid: int
    num_nodes: int
    num_tasks: int
    cpus_per_task: int
    gpus: GpuRequest
    script: str
    work_dir: str
    time_limit: Time
    nodelist: str
    hold: bool
    def __init__(self, name: _Optional[str] = ..., partition: _Optional[str] = ..., user: _Optional[str] = ..., uid: _Optional[int] = ..., gid: _Optional[int] = ..., num_nodes: _Optional[int] = ..., num_tasks: _Optional[int] = ..., cpus_per_task: _Optional[int] = ..., gpus: _Optional[_Union[GpuRequest, _Mapping]] = ..., script: _Optional[str] = ..., work_dir: _Optional[str] = ..., time_limit: _Optional[_Union[Time, _Mapping]] = ..., nodelist: _Optional[str] = ..., hold: _Optional[bool] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("spec",)
    SPEC_FIELD_NUMBER: _ClassVar[int]
    spec: JobSpec
    def __init__(self, spec: _Optional[_Union[JobSpec, _Mapping]] = ...) -> None: ...

class SubmitJobResponse(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    def __init__(self, job_id: _Optional[int] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("job_id", "user")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    user: str
    def __init__(self, job_id: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...

class StartComponentRequest(_message.Message):
    __slots__ = ("role", "join_token")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    JOIN_TOKEN_FIELD_NUMBER: _ClassVar[int]
    role: str
    join_token: str
    def __init__(self, role: _Optional[str] = ..., join_token: _Optional[str] = ...) -> None: ...

class StartComponentResponse(_message.Message):
    __slots__ = ("started", "component_state")
    STARTED_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_STATE_FIELD_NUMBER: _ClassVar[int]
    started: bool
    component_state: str
    def __init__(self, started: _Optional[bool] = ..., component_state: _Optional[str] = ...) -> None: ...

class StopComponentRequest(_message.Message):
    __slots__ = ("reset",)
    RESET_FIELD_NUMBER: _ClassVar[int]
    reset: bool
    def __init__(self, reset: _Optional[bool] = ...) -> None: ...

class StopComponentResponse(_message.Message):
    __slots__ = ("stopped", "message")
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    stopped: bool
    message: str
    def __init__(self, stopped: _Optional[bool] = ..., message: _Optional[str] = ...) -> None: ...

class ComponentStatusResponse(_message.Message):
    __slots__ = ("role", "component_state", "enabled")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_STATE_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    role: str
    component_state: str
    enabled: bool
    def __init__(self, role: _Optional[str] = ..., component_state: _Optional[str] = ..., enabled: _Optional[bool] = ...) -> None: ...

class JoinTokenRequest(_message.Message):
    __slots__ = ("role",)
    ROLE_FIELD_NUMBER: _ClassVar[int]
    role: str
    def __init__(self, role: _Optional[str] = ...) -> None: ...

class JoinTokenResponse(_message.Message):
    __slots__ = ("join_token",)
    JOIN_TOKEN_FIELD_NUMBER: _ClassVar[int]
    join_token: str
    def __init__(self, join_token: _Optional[str] = ...) -> None: ...

class DrainK8sNodeRequest(_message.Message):
    __slots__ = ("node", "timeout_secs", "force")
    NODE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECS_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    node: str
    timeout_secs: int
    force: bool
    def __init__(self, node: _Optional[str] = ..., timeout_secs: _Optional[int] = ..., force: _Optional[bool] = ...) -> None: ...

class DrainK8sNodeResponse(_message.Message):
    __slots__ = ("drained", "message")
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    drained: bool
    message: str
    def __init__(self, drained: _Optional[bool] = ..., message: _Optional[str] = ...) -> None: ...

class DeleteK8sNodeRequest(_message.Message):
    __slots__ = ("node",)
    NODE_FIELD_NUMBER: _ClassVar[int]
    node: str
    def __init__(self, node: _Optional[str] = ...) -> None: ...

class DeleteK8sNodeResponse(_message.Message):
    __slots__ = ("deleted", "message")
    DELETED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    deleted: bool
    message: str
    def __init__(self, deleted: _Optional[bool] = ..., message: _Optional[str] = ...) -> None: ...

class GetKubeconfigRequest(_message.Message):
    __slots__ = ("user",)
    USER_FIELD_NUMBER: _ClassVar[int]
    user: str
    def __init__(self, user: _Optional[str] = ...) -> None: ...

class LaunchJobResponse(_message.Message):
    __slots__ = ("success",)
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    success: bool
    def __init__(self, success: _Optional[bool] = ...) -> None: ...
