fn main() -> Result<(), kube_handover::BoxError> {
    kube_handover_benches::handover::main()
}
