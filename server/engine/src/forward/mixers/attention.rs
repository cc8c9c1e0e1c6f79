//! Attention, over a layer's own keys and values or those of an earlier one.

use tealight_kernels::{Gate, Span, Strided};

use crate::forward::Decoder;
use crate::pack::sections::HeadNorms;

impl Decoder<'_> {
    pub(super) fn store_keys(&mut self, layer: usize, norms: &HeadNorms, spans: &[Span]) {
        let (config, width) = (self.model.config(), self.projected_width(layer));
        let rows: usize = spans.iter().map(|span| span.positions.len()).sum();
        let (heads, projected) = (config.heads(layer), &mut self.scratch.projected[..rows * width]);
        self.ops.position(heads, norms, self.scratch.turns.of_layer(config, layer, 0), projected, width);
        if heads.kv > 0 {
            self.ops.cpu.store_kv(self.cache, layer, spans, projected, width);
        }
    }

    pub(super) fn attend(&mut self, layer: usize, spans: &[Span], rows: usize) {
        let (config, stride) = (self.model.config(), self.projected_width(layer));
        let (projected, width) =
            (&self.scratch.projected[..rows * stride], config.heads(layer).query_width());
        let output = self.scratch.inner.sized(rows * width);
        self.ops.cpu.attend(config.attention(layer), self.cache, spans, projected, output);
        if config.extras.attention_gate {
            self.ops.gate(Gate::Sigmoid, Strided { values: &projected[width..], stride }, output, width);
        }
    }
}
