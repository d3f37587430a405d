// A small RoCE v2 responder, which stands for your design. It shares nothing with Verbena's RTL.
//
// It has one RC QP and takes WRITE Only packets over untagged IPv4, a byte a cycle, without an FCS. It
// acknowledges them and throws their data away. While it answers, it takes nothing in.
module responder #(
    // 0: none. 1: it never checks the ICRC. 2: it NAKs every packet after a gap. 3: its ICRC covers the TTL.
    parameter FAULT = 0,
    parameter [23:0] QP = 24'h11,
    parameter [23:0] PEER_QP = 24'h22,
    parameter [23:0] FIRST_PSN = 24'hfffffc
) (
    input wire clk,
    input wire rst,

    input  wire [7:0] s_axis_tdata,
    input  wire       s_axis_tvalid,
    output wire       s_axis_tready,
    input  wire       s_axis_tlast,

    output wire [7:0] m_axis_tdata,
    output wire       m_axis_tvalid,
    input  wire       m_axis_tready,
    output wire       m_axis_tlast
);
  // Offsets in a frame
  localparam [15:0] IP = 14, TTL = 22, BTH_END = 54, ACK_ICRC = 58, ACK_LAST = 61;
  localparam [7:0] WRITE_ONLY = 8'h0a, ACKNOWLEDGE = 8'h11, ACK = 8'h1f, SEQUENCE_NAK = 8'h60;
  localparam [1:0] RECEIVE = 0, DECIDE = 1, SEND = 2;

  function automatic [31:0] crc_step(input [31:0] state, input [7:0] octet);
    crc_step = state ^ {24'b0, octet};
    repeat (8) crc_step = (crc_step >> 1) ^ (crc_step[0] ? 32'hedb88320 : 32'h0);
  endfunction

  // The ICRC starts with eight bytes of ones, which stand for InfiniBand's local route header.
  function automatic [31:0] crc_start(input integer ones);
    crc_start = 32'hffffffff;
    repeat (ones) crc_start = crc_step(crc_start, 8'hff);
  endfunction

  // What a router may change counts as ones: TOS, TTL, both checksums, and the BTH's congestion bits.
  function automatic is_variant(input [15:0] offset);
    case (offset)
      15, TTL, 24, 25, 40, 41, 46: is_variant = 1;
      default: is_variant = 0;
    endcase
  endfunction

  localparam [31:0] CRC_START = crc_start(8), CRC_RESIDUE = 32'hdebb20e3;

  reg [1:0] state;
  reg [15:0] at;
  reg [31:0] crc;
  reg [8*BTH_END-1:0] head;
  reg [23:0] expected, msn, answer_psn;
  reg [7:0] syndrome;
  reg gap_told;

  // The request

  wire [47:0] own_mac = head[8*(BTH_END-0)-1-:48], peer_mac = head[8*(BTH_END-6)-1-:48];
  wire [23:0] type_and_version = head[8*(BTH_END-12)-1-:24];
  wire [15:0] ip_length = head[8*(BTH_END-16)-1-:16];
  wire [7:0] protocol = head[8*(BTH_END-23)-1-:8];
  wire [31:0] peer_ip = head[8*(BTH_END-26)-1-:32], own_ip = head[8*(BTH_END-30)-1-:32];
  wire [15:0] udp_port = head[8*(BTH_END-36)-1-:16];
  wire [7:0] opcode = head[8*(BTH_END-42)-1-:8];
  wire [23:0] dest_qp = head[55:32], psn = head[23:0];
  wire ack_req = head[31];

  wire is_roce = at > BTH_END && type_and_version == 24'h080045 && protocol == 17 && udp_port == 4791;
  wire is_intact = at >= IP + ip_length && (crc == CRC_RESIDUE || FAULT == 1);
  wire is_ours = is_roce && is_intact && opcode == WRITE_ONLY && dest_qp == QP;
  wire [23:0] ahead = psn - expected;

  // The answer

  wire [19:0] ip_sum = 20'h04500 + 20'd48 + 20'h04000 + 20'h04011 + {4'b0, own_ip[31:16]}
      + {4'b0, own_ip[15:0]} + {4'b0, peer_ip[31:16]} + {4'b0, peer_ip[15:0]};
  wire [16:0] ip_fold = {1'b0, ip_sum[15:0]} + {13'b0, ip_sum[19:16]};
  wire [15:0] ip_checksum = ~(ip_fold[15:0] + {15'b0, ip_fold[16]});

  wire [8*ACK_ICRC-1:0] answer = {
    {peer_mac, own_mac, 16'h0800},
    {16'h4500, 16'd48, 16'h0, 16'h4000, 8'd64, 8'd17, ip_checksum, own_ip, peer_ip},
    {16'hc000, 16'd4791, 16'd28, 16'h0},
    {ACKNOWLEDGE, 8'h40, 16'hffff, 8'h0, PEER_QP, 8'h0, answer_psn},
    {syndrome, msn}
  };

  assign s_axis_tready = state == RECEIVE;
  assign m_axis_tvalid = state == SEND;
  assign m_axis_tdata = at < ACK_ICRC ? answer[8*(ACK_ICRC-at)-1-:8] : ~crc[7:0];
  assign m_axis_tlast = at == ACK_LAST;

  always @(posedge clk) begin
    case (state)
      RECEIVE:
      if (s_axis_tvalid) begin
        at <= at + 1;
        if (at < BTH_END) head <= {head[8*BTH_END-9:0], s_axis_tdata};
        // Whatever follows the IP packet is Ethernet's padding.
        if (at >= IP && (at < BTH_END || at < IP + ip_length))
          crc <= crc_step(crc, is_variant(at) ? 8'hff : s_axis_tdata);
        if (s_axis_tlast) state <= DECIDE;
      end

      DECIDE: begin
        {state, at, crc} <= {RECEIVE, 16'd0, CRC_START};
        if (is_ours && ahead == 0) begin
          {expected, msn, gap_told} <= {expected + 24'd1, msn + 24'd1, 1'b0};
          {answer_psn, syndrome} <= {psn, ACK};
          if (ack_req) state <= SEND;
        end else if (is_ours && ahead[23]) begin  // a duplicate
          {answer_psn, syndrome, state} <= {expected - 24'd1, ACK, SEND};
        end else if (is_ours && (!gap_told || FAULT == 2)) begin
          {answer_psn, syndrome, gap_told, state} <= {expected, SEQUENCE_NAK, 1'b1, SEND};
        end
      end

      default:
      if (m_axis_tready) begin
        at <= at + 1;
        if (at >= ACK_ICRC) crc <= crc >> 8;
        else if (at >= IP)
          crc <= crc_step(crc, is_variant(at) && !(FAULT == 3 && at == TTL) ? 8'hff : m_axis_tdata);
        if (m_axis_tlast) {state, at, crc} <= {RECEIVE, 16'd0, CRC_START};
      end
    endcase

    if (rst) begin
      {state, at, crc} <= {RECEIVE, 16'd0, CRC_START};
      {expected, msn, gap_told} <= {FIRST_PSN, 24'd0, 1'b0};
    end
  end
endmodule
