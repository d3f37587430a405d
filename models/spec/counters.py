"""The HCA's counters, in register order. Names are those of Linux (mlx5 or rxe) where it has one."""

COUNTERS: dict[str, str] = {
    # The link. Each frame that arrives raises exactly one of the first ten.
    "rx_mac_error": "Frames that the MAC marked bad, or that InfiniBand's link layer refused.",
    "rx_mac_control": "MAC control frames, such as pauses.",
    "rx_not_rdma": "Frames of another protocol, such as ARP or TCP, that are not for the raw QP.",
    "rx_malformed": "RDMA frames that are too short or too long, whose lengths disagree, "
    "or that have IP options or are fragments.",
    "rx_ip_checksum_error": "RDMA frames with a wrong IPv4 header checksum.",
    "rx_icrc_error": "RDMA frames with a wrong ICRC.",
    "rx_wrong_address": "Good RDMA frames for another MAC address, LID, GID or VLAN.",
    "rx_wrong_version": "Good RDMA frames for a GID of the port's, in a RoCE version that it lacks.",
    "rx_buffer_overflow": "Good frames that found no room in the receive pool, or a lossy lane at its limit.",
    "rcvd_pkts": "Frames committed to the receive pool.",
    "sent_pkts": "Frames sent on the wire.",
    "loopback_pkts": "Packets sent to the port itself.",
    # QP lookup
    "rx_unknown_qp": "Packets for a QP that does not exist or is not receiving.",
    "rx_bad_header": "Packets of another service than their QP's, or of an unknown transport version.",
    "rx_pkey_error": "Packets whose P_Key does not match their QP's, or any of the port's.",
    "rx_qkey_error": "UD packets whose Q_Key is not their QP's.",
    "rx_qp_wrong_version": "Packets in another framing than their QP's.",
    "rx_wrong_peer": "Packets from another address than their QP's peer, or to another than its GID.",
    "rx_no_group": "Multicast packets of a group to which no QP is attached.",
    # The responder
    "rx_send_requests": "SEND messages accepted.",
    "rx_write_requests": "WRITE messages accepted.",
    "rx_read_requests": "READ requests accepted, duplicates aside.",
    "rx_atomic_requests": "Atomic requests accepted, duplicates aside.",
    "duplicate_request": "Request packets with an old PSN.",
    "out_of_sequence": "Request packets ahead of the expected PSN.",
    "out_of_buffer": "Messages that found no receive posted: on RC, the RNR NAKs owed.",
    "rx_unreliable_drop": "UC, UD and raw packets dropped for their PSN, opcode or length.",
    "resp_invalid_request": "Requests refused with an invalid-request NAK.",
    "resp_remote_access_errors": "Requests refused with a remote-access NAK, and UC WRITEs dropped likewise.",
    "resp_remote_op_errors": "Requests refused with a remote-operation NAK.",
    "resp_cqe_error": "Receive completions in error, flushes aside.",
    "resp_cqe_flush_error": "Receive work requests flushed.",
    # The requester
    "packet_seq_err": "Retries caused by a sequence NAK.",
    "implied_nak_seq_err": "Retries caused by a response that jumped over READ data.",
    "local_ack_timeout_err": "Retries caused by the ACK timeout.",
    "rnr_nak_retry_err": "RNR NAKs obeyed.",
    "unexpected_response": "Responses dropped because their PSN is old or was never sent, "
    "or their syndrome is reserved.",
    "retransmitted_pkts": "Request packets issued with a PSN that had been issued before.",
    "req_cqe_error": "Send completions in error, flushes aside.",
    "req_cqe_flush_error": "Send work requests flushed.",
    # Congestion control
    "np_ecn_marked_roce_packets": "Marked packets that an RC or UC QP took.",
    "np_cnp_sent": "CNPs sent. They also count in `sent_pkts`.",
    "rp_cnp_handled": "CNPs that the pacer acted on.",
    "rp_cnp_ignored": "CNPs that came while it was off or is not built.",
    # The host interface
    "bad_doorbell": "Doorbells ignored: no such QP, CQ or SRQ in that context, "
    "a state that takes no such work, or an index that moves by more than the ring's size.",
    "cq_overflow": "Completions lost to a CQ that was full or destroyed.",
    "dma_error": "AXI bursts answered with an error.",
    "event_overflow": "Events lost because the event queue was full.",
    # Where time goes. These depend on timing, so the golden model leaves them at 0.
    "tx_discarded": "Packets dropped from the transmit pipeline by a retry, an error or a reset.",
    "wqe_discarded": "WQEs fetched and dropped unused.",
    "record_cache_miss": "Times the completer read WQEs again from a send ring.",
    "reply_cache_miss": "Times an owed response was read back from a reply ring.",
    "tx_page_miss": "Page-list lines fetched for DMA reads.",
    "rx_page_miss": "Page-list lines fetched for DMA writes.",
    "stall_link": "Cycles in which the MAC or PHY refused a beat.",
    "stall_tx_buffer": "Cycles in which a lane had work and no room in its transmit buffer.",
    "stall_receive": "Cycles in which a committed frame waited for the receive pipeline.",
    "stall_dma_read": "Cycles in which host memory refused a read address.",
    "stall_dma_write": "Cycles in which host memory refused a write address or beat.",
}
