// The CPU backend for one instruction set. The including file has defined kRegisters, multiplyAdd and the weight
// formats Bf16, Int8 and Mxfp4.
#pragma once

#include "cpu/kernels/attention.h"
#include "cpu/kernels/experts.h"
#include "cpu/kernels/kda.h"
#include "cpu/kernels/lines.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/select.h"

class VectorBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  void elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) override {
    switch (kind) {
      case Elementwise::add:
        return applyElementwise<Elementwise::add>(work_, out, a, b, caps);
      case Elementwise::multiply:
        return applyElementwise<Elementwise::multiply>(work_, out, a, b, caps);
      case Elementwise::sigmoidGate:
        return applyElementwise<Elementwise::sigmoidGate>(work_, out, a, b, caps);
      case Elementwise::siluGate:
        return applyElementwise<Elementwise::siluGate>(work_, out, a, b, caps);
      case Elementwise::situ:
        return applyElementwise<Elementwise::situ>(work_, out, a, b, caps);
      case Elementwise::geluTanh:
        return applyElementwise<Elementwise::geluTanh>(work_, out, a, b, caps);
      case Elementwise::geluErf:
        return applyElementwise<Elementwise::geluErf>(work_, out, a, b, caps);
    }
  }

  void rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) override {
    applyRmsNorm(work_, out, x, weight, epsilon);
  }

  void layerNorm(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias, float epsilon) override {
    applyLayerNorm(work_, out, x, weight, bias, epsilon);
  }

  void matmul(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
              bool accumulate) override {
    applyMatmul(work_, {out, x, weights, scales, accumulate});
  }

  void depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) override {
    applyDepthMix(work_, out, sources, query, epsilon);
  }

  void shortConvRuns(const Tensor& out, const Tensor& x, const Tensor& taps,
                     const std::vector<StateRun>& runs) override {
    for (const StateRun& run : runs) applyShortConv(work_, run.rowsOf(out), run.rowsOf(x), taps, run);
  }

  void deltaScanRuns(const DeltaScan& scan, const std::vector<StateRun>& runs) override {
    for (const StateRun& run : runs) applyDeltaScan(work_, scan.over(run), run);
  }

  void attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
              bool causal) override {
    applyAttention(work_, {out, q, keys, values, scale, causal, nullptr});
  }

  void selectKeys(const Tensor& ids, const Tensor& q, const Tensor& weights, const Tensor& keys) override {
    applySelection(work_, {ids, q, weights, keys});
  }

  void attendSelected(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, const Tensor& ids,
                      float scale) override {
    applyAttention(work_, {out, q, keys, values, scale, false, &ids});
  }

  void experts(const Tensor& out, const Tensor& x, const std::vector<ExpertJob>& jobs, int64_t inner,
               SituCaps caps) override {
    applyExperts(work_, {out, x, inner, caps}, jobs);
  }

  void combine(const Tensor& out, const Tensor& outputs, const Tensor& shares) override {
    applyCombine(work_, out, outputs, shares);
  }
};
