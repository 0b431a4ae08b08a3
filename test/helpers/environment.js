// Jest's Node environment, with an ordinary global object. Jest's own is a proxy behind an interceptor, which turns each
// use of `Math`, `Promise` or a typed array into a call that V8 cannot optimise.
import vm from 'node:vm';
import { TestEnvironment } from 'jest-environment-node';
import './patient-optimiser.cjs';

export default class PlainGlobalEnvironment extends TestEnvironment {
  constructor(config, context) {
    // Jest has no option for the kind of context that it makes.
    const { createContext } = vm;
    vm.createContext = () => createContext(vm.constants.DONT_CONTEXTIFY);
    try {
      super(config, context);
    } finally {
      vm.createContext = createContext;
    }
  }
}
